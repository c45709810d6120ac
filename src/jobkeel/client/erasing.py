"""Erasing jobs. Copies go before their originals, so an interrupted erase can be run again."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

from jobkeel.client import stored_schedules
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, WrongState
from jobkeel.handles.selection import Selection, pieces, refuse_incomplete
from jobkeel.model import entries
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, Cell, Fragment, Query, chunked
from jobkeel.model.records import Part, Record, callback_label, parent_label
from jobkeel.policy import (
    erasure,
    gates,
    groups,
    journals,
    lifecycle,
    retention,
    signals,
    staging,
    submission,
)
from jobkeel.policy.unit_of_work import UnitOfWork

T = TypeVar("T")
TIME_TO_STOP = 30.0  # for running jobs
TIME_TO_RETURN_PERMITS = 2.0
MOST_PASSES = 5
CELLS_AT_ONCE = 50
HAS_FAILURE = (Fragment(b'failure":'), Fragment(b'failure_part":'))
Step = Callable[[UnitOfWork, Record], bool]  # returns whether the job is left for later


class Outbox(Protocol):
    def sweep(self, connection: Connection) -> None: ...


def require_filter(filters: Mapping[str, object]) -> None:
    given = {name: value for name, value in filters.items() if name != "connection"}
    if not given:
        raise ConfigurationError("erase needs a filter, such as context={'tenant': 7}")
    for name, value in given.items():
        if value is None:
            raise ConfigurationError(f"{name} is None, which would erase more. Give it a value")


def erase(selections: Sequence[Selection], outboxes: Iterable[Outbox], spared: str) -> int:
    """`spared` is the id of the job that is erasing, which must not stop itself."""
    count, running = 0, set[str]()
    for selection in selections:
        for outbox in outboxes:
            outbox.sweep(selection.connection)
        work = Erasure(selection, spared)
        work.run()
        count += len(work.matched - work.running)
        running |= work.running
    if running:
        raise WrongState(
            f"Job {min(running)} did not stop within {TIME_TO_STOP:g} s, so it is still stored. "
            f"{count:,} others are erased. Erase again once it has stopped."
        )
    refuse_incomplete(selections, count)
    return count


def _failure_of(job: Record) -> list[Part]:
    return [job.failure_part] if job.failure_part else []


def _result_of(job: Record) -> list[Part]:
    return [job.result_part] if job.result_part else []


class Erasure:
    """The erasing of one connection's matches."""

    def __init__(self, selection: Selection, spared: str) -> None:
        self._selection, self._connection = selection, selection.connection
        self._spared = spared
        self._erased = erasure.Erased()
        self._depths: dict[str, int] = {}  # of children, below the jobs that matched
        self.matched: set[str] = set()  # also the jobs of which only a copy was left
        self.running: set[str] = set()  # those that did not stop in time

    def run(self) -> None:
        stored_schedules.erase_matching(self._selection)  # first, so that they enqueue no more
        # Until a job has stopped, it can enqueue others, which only a further pass finds.
        for _ in range(MOST_PASSES):
            if not self._one_pass() or self.running:
                break
        self._forget_idempotency_keys()
        self._unlabel_gates()

    def _one_pass(self) -> bool:
        """Return whether any job that it erased was unfinished when it began."""
        began = self._connection.clock.now()
        self._store_pending()
        self._drop_callbacks()
        ids, workflows, was_active = set[str](), dict[str, str](), False

        def take(job: Record) -> None:
            nonlocal was_active
            if job.id != self._spared:
                ids.add(job.id)
                self._erased.ids.add(job.id)
                workflows.update((place.group, job.places[0].group) for place in job.places)
                was_active |= job.finished is None or job.finished >= began

        for piece in self._selection.pieces():
            for job in piece.jobs:
                take(job)
        self.matched |= ids
        emptied = {key: outer for key, outer in workflows.items() if self._has_only(key, ids)}
        for keys in chunked(emptied, CELLS_AT_ONCE):
            self._for_each(keys, erasure.blank_group)
        for outermost in set(emptied.values()):
            for job in self._jobs(Query(label=callback_label(outermost))):
                if job.subject in emptied:
                    take(job)
        selected = set(ids)
        self._stop_with_children(ids)
        self.matched |= ids - selected
        for chunk in chunked(ids):
            for job in self._connection.whole(self._read(chunk), _result_of):
                self._erased.remember(job)
        for chain in self._erased.results:
            self._clear_inputs(chain)
        self._erase_failure_copies(ids)
        self._delete(ids)
        for key in sorted(emptied, key=lambda key: emptied[key] != key):  # the outermost first
            self._transact(partial(retention.on_group_timers, keys=[key]))
        self._erased.results.clear()
        return was_active

    def _transact(self, decide: Callable[[UnitOfWork], T]) -> T:
        return self._connection.transact(decide, patience=60)

    def _for_each(self, keys: list[str], change: Callable[[UnitOfWork, str], None]) -> None:
        def decide(unit: UnitOfWork) -> None:
            for key in keys:
                change(unit, key)

        self._transact(decide)

    def _read(self, ids: list[str]) -> list[Record]:
        return self._connection.read(lambda store: store.jobs(ids))

    def _jobs(self, query: Query) -> Iterator[Record]:
        return (job for piece in pieces(self._connection, query) for job in piece.jobs)

    def _cells(self, prefix: str, size: int = CELLS_AT_ONCE) -> Iterator[list[Cell]]:
        return self._connection.cell_pages(prefix, size)

    def _apply(self, ids: Iterable[str], step: Step) -> set[str]:
        def decide(unit: UnitOfWork, chunk: list[str]) -> list[str]:
            jobs = unit.stale_jobs(chunk).values()  # each write checks its own job
            lifecycle.preload(unit, jobs)
            return [job.id for job in jobs if step(unit, job)]

        chunks = chunked(ids)
        return {left for each in chunks for left in self._transact(partial(decide, chunk=each))}

    def _stop(self, ids: Collection[str]) -> None:
        deadline = time.monotonic() + TIME_TO_STOP
        while (ids := self._apply(ids, erasure.stop)) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _stop_with_children(self, ids: set[str]) -> None:
        """Add their descendants to `ids`. A job must stop first, or it could start more."""
        generation, depth = set(ids), 0
        while generation:
            self._stop(generation)
            depth += 1
            generation = {
                child.id
                for chunk in chunked(generation)
                for job in self._read(chunk)
                if job.journal and job.journal.has_children
                for child in self._jobs(Query(label=parent_label(job.id)))
                if child.parent and child.parent.journal == job.journal.id
            } - {self._spared}
            self._depths |= dict.fromkeys(generation, depth)
            ids |= generation
        self._erased.ids |= ids

    def _delete(self, ids: set[str]) -> None:
        """Journals go before their jobs, and children before their parents."""
        kept_parents: dict[str, set[str]] = {}  # the erased children, by their parent's journal
        for chunk in chunked(ids):
            jobs = [job for job in self._read(chunk) if job.finished is not None]
            self._empty_journals([job.journal.id for job in jobs if job.journal])
            for job in jobs:
                if job.parent and job.parent.job not in ids:
                    kept_parents.setdefault(job.parent.journal, set()).add(job.id)
        for journal, children in kept_parents.items():
            self._clear_from_parent(journal, children)
        deepest_first = sorted(ids, key=lambda each: -self._depths.get(each, 0))
        self.running |= self._apply(deepest_first, erasure.delete)

    def _empty_journals(self, ids: list[str]) -> None:
        while ids:
            ids = self._transact(partial(erasure.empty_journals, ids=ids))

    def _clear_from_parent(self, journal: str, children: set[str]) -> None:
        for chunk in chunked(entries.result_key(journal, child) for child in children):
            self._transact(partial(journals.drop, keys=chunk))
        for page in self._cells(entries.timeline_prefix(journal), CHUNK):
            saved = {cell.key: cell_value(cell, entries.Entry) for cell in page}
            if keys := [k for k, e in saved.items() if e.kind == "gather" and e.child in children]:
                self._transact(partial(erasure.clear_from_parent, keys=keys))

    def _store_pending(self) -> None:
        """Turn deferred and staged enqueues into jobs, as a worker would, so as to find them."""
        for [cell] in self._cells(submission.DEFERRED, 1):
            self._transact(partial(submission.on_deferred_timers, keys=[cell.key]))
        for [cell] in self._cells(staging.STAGED, 1):
            next_piece = partial(submission.store_piece, key=cell.key, keep_duplicates=True)
            while self._transact(next_piece) is not None:
                pass
        for page in self._cells(signals.NOTICE):  # until then, a job does not know of the signal
            self._transact(partial(signals.on_notices, keys=[cell.key for cell in page]))
        for page in self._cells(journals.SWEEP):  # what is left of jobs that were deleted earlier
            self._empty_journals(sorted({cell_value(cell, str) for cell in page}))

    def _drop_callbacks(self) -> None:
        """This comes first, as cancelling a workflow's jobs would queue its callbacks."""
        selection = self._selection
        for page in self._cells(groups.CALLBACKS):
            for cell in page:
                drafts = cell_value(cell, dict[str, Record]).values()
                if any(map(selection.may_match, drafts)):
                    key = cell.key.removeprefix(groups.CALLBACKS)
                    self._transact(
                        partial(erasure.drop_callbacks, key=key, is_erased=selection.matches)
                    )

    def _has_only(self, group: str, ids: set[str]) -> bool:
        return all(job.id in ids for job in self._jobs(Query(label=group, limit=20)))

    def _clear_inputs(self, chain: str) -> None:
        """A step that loses its input is cancelled, as it must not run without it."""
        erased = self._erased
        present, has_lost = self._transact(partial(erasure.clear_chain, key=chain, erased=erased))
        ids = []
        for job in self._jobs(Query(label=chain)):
            if job.previous is not None and job.id != self._spared:
                is_present = any((p.group, p.step) == (chain, present) for p in job.places)
                is_copy = erased.has_result(chain, job.previous)
                if has_lost and (is_copy or job.previous.cell) if is_present else is_copy:
                    ids.append(job.id)
        self._stop(ids)
        self.running |= self._apply(ids, erasure.clear_input)

    def _erase_failure_copies(self, originals: set[str]) -> None:
        """A hook or a `catch` goes whole, as its own result or error may quote the failed job."""
        holders, with_input = set(), set()
        for piece in pieces(self._connection, Query(fragments=HAS_FAILURE, limit=CHUNK)):
            candidates = [job for job in piece.jobs if job.id not in originals]
            for job in self._connection.whole(candidates, _failure_of):
                failure = job.failure
                if failure is not None and self._erased.is_input_of(failure):
                    with_input.add(job.id)
                while failure is not None and job.id != self._spared:
                    is_known = failure.id in self._erased.ids
                    if is_known or self._matches_deleted(failure):
                        holders.add(job.id)
                        self._erased.remember(job)
                        self._erased.remember(failure)
                    failure = failure.failure
        self._stop_with_children(holders)
        self._delete(holders)
        self._apply(with_input - holders, erasure.clear_failures_input)

    def _matches_deleted(self, copy: Record) -> bool:
        """A job that is still stored was judged as it stands now, not as it once failed."""
        if not self._selection.matches(copy) or self._read([copy.id]):
            return False
        self.matched.add(copy.id)
        self._erased.ids.add(copy.id)
        return True

    def _forget_idempotency_keys(self) -> None:
        ids = self._erased.ids
        for page in self._cells(submission.ONCE, CHUNK) if ids else ():
            records = {cell.key: cell_value(cell, submission.Once) for cell in page}
            keys = [k for k, once in records.items() if ids & {*once.ids, once.signalled}]
            if keys:
                self._transact(partial(erasure.forget_keys, keys=keys, erased=ids))

    def _unlabel_gates(self) -> None:
        """A worker that still holds a gate's permits writes the label again as it returns them."""
        left, deadline = sorted(self._erased.gates), time.monotonic() + TIME_TO_RETURN_PERMITS
        while left:
            for page in self._cells(gates.RECHECK):
                keys = [cell.key for cell in page]
                self._transact(
                    partial(erasure.unlabel_rechecks, keys=keys, erased=self._erased.gates)
                )
            chunks = chunked(left)
            left = [
                key
                for each in chunks
                for key in self._transact(partial(erasure.unlabel_gates, keys=each))
            ]
            if time.monotonic() > deadline:
                return  # other jobs are using these keys
            time.sleep(0.05 if left else 0)
