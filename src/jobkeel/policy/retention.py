"""When finished jobs and workflows are deleted."""

from jobkeel.model.changes import Query
from jobkeel.model.records import BROKEN, DEFAULT_KEEP, UNFINISHED, Record, State, callback_label
from jobkeel.policy import batches, groups
from jobkeel.policy.groups import Chain
from jobkeel.policy.ledger import Ledger

SHORTEST_REPRIEVE = 10.0


def prune(ledger: Ledger, expired: list[Record]) -> None:
    """Delete jobs whose time is over, unless their workflow may still need their results."""
    ledger.load_cells(job.places[0].group for job in expired if job.places)
    for stored in expired:
        if is_needed(ledger, stored):
            # Each reprieve is as long as all before it, so a long workflow costs few rewrites.
            age = ledger.now - (stored.finished or ledger.now)
            ledger.edit(stored).expires = ledger.now + max(age, SHORTEST_REPRIEVE)
        else:
            ledger.delete(stored)


def is_needed(ledger: Ledger, job: Record) -> bool:
    """Whether the job is part of a workflow that is unfinished, or that a retry can reopen."""
    if not job.places:
        return False
    key = job.places[0].group
    if key not in ledger.open_workflows:
        ledger.open_workflows[key] = _is_open(ledger, key)
    return ledger.open_workflows[key]


def _is_open(ledger: Ledger, key: str) -> bool:
    group = groups.look(ledger, key)
    if group is None:
        return False
    standing = group.standing()
    if standing.pending or (standing.broken and _can_go_on(ledger, key)):
        return True
    has_called_back = standing.broken or not isinstance(group, Chain) or group.has_groups
    return bool(has_called_back) and _can_go_on(ledger, callback_label(key))


def _can_go_on(ledger: Ledger, label: str) -> bool:
    # A job comes into these states only from another of them, or with a write to its group.
    for job in ledger.stale_search(Query(label=label, states=UNFINISHED + BROKEN, limit=1)):
        # Cancelled jobs must not keep each other for ever.
        if job.state is not State.CANCELLED or (job.finished or 0) + job.keep > ledger.now:
            return True
        open_or_failed = Query(label=label, states=(*UNFINISHED, State.FAILED), limit=1)
        return bool(ledger.stale_search(open_or_failed))
    return False


def on_group_timer(ledger: Ledger, key: str) -> None:
    """Go on with what the group is busy with, or forget it if nothing can reopen it."""
    group = groups.look(ledger, key)
    if group is None:
        return
    if group.is_busy:
        groups.touch(ledger, key)
    elif (until := _kept_until(ledger, key, group)) is not None:
        ledger.save_cell(key, group, until)
    else:
        _forget(ledger, key, group)


def _kept_until(ledger: Ledger, key: str, group: groups.Group) -> float | None:
    later = ledger.now + DEFAULT_KEEP
    if group.places:
        # It stays as long as the outermost group, which alone searches for all the nested ones.
        outermost = group.places[0].group
        if (due := ledger.stale_due(outermost)) is not None and due <= ledger.now:
            on_group_timer(ledger, outermost)
        if groups.look(ledger, outermost) is None:
            return None
        return max(ledger.stale_due(outermost) or later, ledger.now + 1)
    # Whatever brings a job back into these states writes the group's cell.
    for label in (key, callback_label(key)):
        if ledger.stale_search(Query(label=label, states=UNFINISHED + BROKEN, limit=1)):
            return later
    return None


def _forget(ledger: Ledger, key: str, group: Chain | groups.Batch) -> None:
    cells = [key, groups.CALLBACKS + key]
    if isinstance(group, Chain):
        for job in batches.sweep(ledger, key, group, (State.SKIPPED,)) if group.stopped else ():
            if job.abandoned_by == key:
                ledger.delete(job)
        if group.sweep is not None:
            ledger.save_cell(key, group, ledger.now)
            return
        cells += {groups.page_key(key, number) for number in group.remaining()}
        cells += group.result_cells
        groups.give_input(ledger, group, None)
    ledger.delete_cells(cells)
