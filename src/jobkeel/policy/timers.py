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
    outermost = group.places[0].group if group.places else key
    if ledger.search(Query(label=outermost, states=UNFINISHED + BROKEN, limit=1)):
        ledger.save_cell(key, group, ledger.now + DEFAULT_KEEP)
        return
    if isinstance(group, groups.Chain) and group.stopped:
        for job in ledger.search(Query(label=key, states=(State.SKIPPED,), limit=EVERY)):
            if job.abandoned_by == key:
                ledger.delete(job)
    ledger.delete_cell(key)
    ledger.delete_cell(groups.CALLBACKS + key)
