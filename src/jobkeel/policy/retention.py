"""When finished jobs and workflows are deleted."""

from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.records import BROKEN, DEFAULT_KEEP, UNFINISHED, Record, State, callback_label
from jobkeel.policy import batches, groups
from jobkeel.policy.groups import Chain
from jobkeel.policy.unit_of_work import UnitOfWork

SHORTEST_REPRIEVE = 10.0


def prune(unit: UnitOfWork, expired: list[Record]) -> None:
    """Delete jobs whose time is over, unless their workflow may still need their results."""
    unit.load_cells(job.places[0].group for job in expired if job.places)
    for stored in expired:
        if is_needed(unit, stored):
            # Each extension doubles the time since it finished, so a long workflow costs few
            # writes.
            age = unit.now - (stored.finished or unit.now)
            unit.edit(stored).expires = unit.now + max(age, SHORTEST_REPRIEVE)
        else:
            unit.delete(stored)


def is_needed(unit: UnitOfWork, job: Record) -> bool:
    """Whether the job is part of a workflow that is unfinished, or that a retry can reopen."""
    if not job.places:
        return False
    key = job.places[0].group
    if key not in unit.open_workflows:
        unit.open_workflows[key] = _is_open(unit, key)
    return unit.open_workflows[key]


def _is_open(unit: UnitOfWork, key: str) -> bool:
    group = groups.look(unit, key)
    if group is None:
        return False
    standing = group.standing()
    if standing.pending or (standing.broken and _can_go_on(unit, key)):
        return True
    has_called_back = standing.broken or not isinstance(group, Chain) or group.has_groups
    return bool(has_called_back) and _can_go_on(unit, callback_label(key))


def _can_go_on(unit: UnitOfWork, label: str) -> bool:
    # The search may be stale. A job enters these states only from another of them, or in a commit
    # that writes its group's cell, which the caller has read and the commit checks.
    for job in unit.stale_search(Query(label=label, states=UNFINISHED + BROKEN, limit=1)):
        # A cancelled job counts only until its own `keep` is over. Otherwise two of them would keep
        # each other from being pruned for ever.
        if job.state is not State.CANCELLED or (job.finished or 0) + job.keep > unit.now:
            return True
        open_or_failed = Query(label=label, states=(*UNFINISHED, State.FAILED), limit=1)
        return bool(unit.stale_search(open_or_failed))
    return False


def on_group_timers(unit: UnitOfWork, keys: list[str]) -> None:
    for key in keys:
        if (unit.stale_due(key) or 0.0) > unit.now:
            continue  # a group inside it came first, and has already fired its timer
        _on_group_timer(unit, key)
        if len(unit.after) >= CHUNK or unit.unsettled:
            return  # it has a chunk of jobs to move, and the others stay due


def _on_group_timer(unit: UnitOfWork, key: str) -> None:
    """Go on with what the group is busy with, or forget it if nothing can reopen it."""
    group = groups.look(unit, key)
    if group is None:
        return
    if group.is_busy:
        groups.touch(unit, key)
    elif (until := _kept_until(unit, key, group)) is not None:
        unit.save_cell(key, group, until)
    else:
        _forget(unit, key, group)


def _kept_until(unit: UnitOfWork, key: str, group: groups.Group) -> float | None:
    later = unit.now + DEFAULT_KEEP
    if group.places:
        # A nested group stays as long as the outermost one, whose search covers its jobs too.
        outermost = group.places[0].group
        if (due := unit.stale_due(outermost)) is not None and due <= unit.now:
            _on_group_timer(unit, outermost)
        if groups.look(unit, outermost) is None:
            return None
        return max(unit.stale_due(outermost) or later, unit.now + 1)
    # Whatever brings a job back into these states writes the group's cell.
    for label in (key, callback_label(key)):
        if unit.stale_search(Query(label=label, states=UNFINISHED + BROKEN, limit=1)):
            return later
    return None


def _forget(unit: UnitOfWork, key: str, group: Chain | groups.Batch) -> None:
    cells = [key, groups.CALLBACKS + key]
    if isinstance(group, Chain):
        for job in batches.sweep(unit, key, group, (State.SKIPPED,)) if group.stopped else ():
            if job.abandoned_by == key:
                unit.delete(job)
        if group.sweep is not None:
            unit.save_cell(key, group, unit.now)
            return
        cells += {groups.page_key(key, number) for number in group.remaining()}
        cells += group.result_cells
        groups.give_input(unit, group, None)
    unit.delete_cells(cells)
