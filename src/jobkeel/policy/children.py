"""Child jobs: starting them, waking their parent, and cancelling them if the parent fails."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from jobkeel.errors import WrongState
from jobkeel.model import entries
from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.entries import Entry
from jobkeel.model.records import (
    BROKEN,
    UNFINISHED,
    Awaited,
    ErrorRecord,
    Parent,
    Record,
    State,
    parent_label,
)
from jobkeel.policy import journals, lifecycle, operations, waits
from jobkeel.policy.unit_of_work import UnitOfWork

FAMILY = "family:"
PARENT_ENDED = ErrorRecord("ParentEnded", "its parent failed or was cancelled")
FIRST_PAGE = 20


class Sweep(Struct):
    """Goes through the children of a job that has ended badly, or has been retried since."""

    job: str
    journal: str
    before: int | None = None  # a serial


def start(
    unit: UnitOfWork, running: Record, started: Sequence[Entry], drafts: Sequence[Record]
) -> list[Entry]:
    """The children are stored with their entries, so each is enqueued exactly once."""
    journal = journals.of(running)
    if not journal.has_children:
        journals.change(unit, running, has_children=True)
    lifecycle.preload(unit, drafts)
    for entry, draft in zip(started, drafts, strict=True):
        child = unit.add(draft)
        child.parent = Parent(running.id, journal.id, entry.number)
        lifecycle.take_key_and_admit(unit, child)
    return journals.save(unit, running, started)


def revive(unit: UnitOfWork, ids: Sequence[str]) -> None:
    for child in unit.jobs(ids).values():
        with suppress(WrongState):
            operations.retry(unit, child)


def settle(unit: UnitOfWork) -> None:
    """Act on the parents and children that this decision has ended, reopened or suspended."""
    changed = [unit.after[job_id] for job_id in dict.fromkeys(unit.relatives)]
    watching, unit.relatives, unit.watching = set(unit.watching), [], []
    ended = [job for job in changed if job.parent and job.finished is not None]
    parents = unit.jobs({job.parent.job for job in ended if job.parent})
    for child in ended:
        assert child.parent is not None
        parent = unit.after.get(child.parent.job) or parents.get(child.parent.job)
        is_kept = parent is not None and parent.id not in unit.deleted
        if parent and is_kept and entries.journal_id(parent) == child.parent.journal:
            watching.update(_tell_parent(unit, parent, child))
    for parent in unit.jobs(watching - parents.keys()).values():
        parents[parent.id] = parent
    _watch(unit, [unit.after.get(job_id) or parents[job_id] for job_id in watching])
    for job in changed:
        if job.journal and job.journal.has_children and job.state in (*BROKEN, *UNFINISHED):
            _go_on(unit, FAMILY + unit.new_id(), Sweep(job.id, job.journal.id), job, is_new=True)


def _tell_parent(unit: UnitOfWork, parent: Record, child: Record) -> Iterator[str]:
    """Yield the parent's id if it must find another child to watch."""
    assert child.parent is not None
    wait = waits.wait_of(parent)
    awaited = [each for each in wait.children if _is_among(child, each)] if wait else []
    if child.state is State.SUCCEEDED:
        result = Entry("result", child.name, value=child.result, child=child.id)
        result.finished, result.encrypted = child.finished, child.encrypted
        key = entries.result_key(child.parent.journal, child.id)
        unit.add_constant(key, journals.light(unit, result))
        if any(each.watched == child.id for each in awaited):
            yield parent.id
    elif awaited:
        waits.wake(unit, parent)
    elif parent.state is State.RUNNING and not journals.of(parent).child_broke:
        journals.change(unit, parent, child_broke=True)


def _is_among(child: Record, awaited: Awaited) -> bool:
    number = child.parent.number if child.parent else -1
    return any(first <= number <= last for first, last in awaited.numbers)


def _watch(unit: UnitOfWork, parents: list[Record]) -> None:
    """Wake each parent that has a `gather` with no unfinished child left."""
    waiting = [(job, wait) for job in parents if (wait := waits.wait_of(job))]
    watched = unit.jobs(each.watched for _, wait in waiting for each in wait.children)
    for parent, wait in waiting:
        still = []
        for each in wait.children:
            if (child := watched.get(each.watched)) is None or child.finished is not None:
                child = _last_unfinished(unit, parent, each)
            if child is None:
                waits.wake(unit, parent)
                break
            still.append(Awaited(child.id, each.numbers))
        else:
            if tuple(still) != wait.children:
                journals.change(unit, parent, wait=replace(wait, children=tuple(still)))


def _last_unfinished(unit: UnitOfWork, parent: Record, awaited: Awaited) -> Record | None:
    """The child to watch next: the newest unfinished one, as it tends to end last.

    The search may be stale. If it misses a child, the parent wakes too soon and waits again.
    """
    query = Query(label=parent_label(parent.id), states=UNFINISHED, limit=FIRST_PAGE)
    while True:
        page = unit.stale_page(query)
        for stored in page:
            if unit.after.get(stored.id, stored).finished is None and _is_among(stored, awaited):
                unit.expect_job(stored)
                return stored
        if len(page) < query.limit:
            return None
        query = replace(query, before=page[-1].serial, limit=CHUNK)


def on_family_timers(unit: UnitOfWork, keys: list[str]) -> None:
    for key in keys:
        if len(unit.after) < CHUNK and (sweep := unit.cell(key, Sweep)):
            parent = unit.job(sweep.job)
            is_same = parent is not None and entries.journal_id(parent) == sweep.journal
            _go_on(unit, key, sweep, parent if is_same else None, is_new=False)


def _go_on(
    unit: UnitOfWork, key: str, sweep: Sweep, parent: Record | None, *, is_new: bool
) -> None:
    """Cancel a chunk of the children or, if the parent is to run again, bring those back."""
    if is_new:
        unit.expect_new_cell(key)
    if len(unit.after) >= CHUNK:
        unit.save_cell(key, sweep, unit.now)
        return
    cancels = parent is None or parent.state in BROKEN
    states = UNFINISHED if cancels else (State.CANCELLED,)
    label = parent_label(sweep.job)
    page = unit.stale_page(Query(label=label, states=states, before=sweep.before, limit=CHUNK))
    lifecycle.preload(unit, page)
    unit.load_cells(() if cancels else (_entry_key(job.parent) for job in page if job.parent))
    for stored in page:
        child = unit.after.get(stored.id, stored)
        if child.parent is None or child.parent.journal != sweep.journal:
            continue
        if cancels and child.finished is None:
            lifecycle.cancel(unit, child)
            unit.edit(child).error = PARENT_ENDED
        elif not cancels and child.error == PARENT_ENDED and _is_remembered(unit, child):
            with suppress(WrongState):
                operations.retry(unit, child)
    sweep.before = page[-1].serial if len(page) == CHUNK else None
    unit.save_cell(key, sweep if sweep.before else None, unit.now)


def _entry_key(parent: Parent) -> str:
    return entries.entry_key(parent.journal, parent.number)


def _is_remembered(unit: UnitOfWork, child: Record) -> bool:
    """Whether the parent's journal still lists this child.

    A retry from an earlier step deletes that entry, and the parent then starts a new child.
    """
    entry = unit.stale_cell(_entry_key(child.parent), Entry) if child.parent else None
    return entry is not None and entry.child == child.id
