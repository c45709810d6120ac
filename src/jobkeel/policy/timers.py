"""What the passing of time does to jobs and cells."""

from jobkeel.model.changes import Query
from jobkeel.model.lanes import SCHEDULED
from jobkeel.model.plans import Submission
from jobkeel.model.records import BROKEN, DEFAULT_KEEP, UNFINISHED, State
from jobkeel.policy import gates, groups, lifecycle, submission
from jobkeel.policy.consequences import CHUNK, EVERY
from jobkeel.policy.ledger import Ledger


def admit_due(ledger: Ledger) -> None:
    due = ledger.lane(SCHEDULED, CHUNK, until=ledger.now)
    lifecycle.preload(ledger, due)
    for stored in due:
        lifecycle.make_ready(ledger, ledger.edit(stored))


def ring(ledger: Ledger, keys: list[str]) -> None:
    """Act on the cells whose time has come. A cell of no special kind has expired."""
    ledger.load_cells(keys)
    for key in keys:
        due = ledger.due(key)
        if due is None or due > ledger.now:
            continue
        if key.startswith(gates.GATE):
            if gate := ledger.cell(key, gates.Gate):
                gates.touch(ledger, gate)
        elif key.startswith((groups.CHAIN, groups.BATCH)):
            _ring_group(ledger, key)
        else:
            if key.startswith(submission.DEFERRED) and (deferred := ledger.cell(key, Submission)):
                submission.submit(ledger, deferred)
            ledger.delete_cell(key)


def _ring_group(ledger: Ledger, key: str) -> None:
    """Go on cancelling, or forget a group that nothing can reopen."""
    group = groups.look(ledger, key)
    if group is None:
        return
    if isinstance(group, groups.Batch) and group.sweep is not None:
        groups.touch(ledger, key)
        return
    if group.places:
        # It stays as long as the outermost group, which alone searches for all the nested ones.
        outermost = group.places[0].group
        ring(ledger, [outermost])
        if groups.look(ledger, outermost) is not None:
            ledger.save_cell(key, group, ledger.due(outermost) or ledger.now + DEFAULT_KEEP)
            return
    elif ledger.search(Query(label=key, states=UNFINISHED + BROKEN, limit=1)):
        ledger.save_cell(key, group, ledger.now + DEFAULT_KEEP)
        return
    if isinstance(group, groups.Chain) and group.stopped:
        for job in ledger.search(Query(label=key, states=(State.SKIPPED,), limit=EVERY)):
            if job.abandoned_by == key:
                ledger.delete(job)
    results = group.result_cells if isinstance(group, groups.Chain) else ()
    for cell in (key, groups.CALLBACKS + key, *results):
        ledger.delete_cell(cell)
