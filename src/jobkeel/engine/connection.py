"""A connection: one store, its clock, and the loop that decides and commits."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from msgspec import Raw

from jobkeel.engine.clock import Clock, StoreClock, deserves_second_try, with_second_try
from jobkeel.engine.conflicts import Conflicts
from jobkeel.engine.extension import Extension
from jobkeel.errors import Conflict, StoreError, StoreUnavailable
from jobkeel.model import parts
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Cell, Reader
from jobkeel.model.ids import new_id
from jobkeel.model.plans import Receipt, Submission
from jobkeel.model.records import Part, Record
from jobkeel.policy import early, upgrade
from jobkeel.policy import submission as submitting
from jobkeel.policy.arrivals import Arrivals
from jobkeel.policy.propagation import propagate
from jobkeel.policy.unit_of_work import HooksFor, UnitOfWork
from jobkeel.stores.protocol import HINT_INTERVAL, Listener, Store

T = TypeVar("T")
log = logging.getLogger("jobkeel")

DEFAULT = "default"  # the name of the connection that every App has
PATIENCE = 5.0  # seconds of conflicts. Even if a last commit times out, a call ends within 10 s
RESERVE_AFTER = 3  # conflicts


class InlineRunner(Protocol):
    """Runs a connection's jobs in the caller, where there are no workers."""

    def drain(self, *, inside_job: bool = False) -> None: ...

    def run_submitted(self, submitted: Submission) -> None: ...


class Connection:
    def __init__(self, name: str, store: Store, clock: Clock | None = None) -> None:
        self.name = name
        self.store = store
        self.address: object = id(store)  # equal for connections that lead to the same store
        self.store_clock = StoreClock(store)
        self.clock = clock or self.store_clock
        self.inline: InlineRunner | None = None
        self.hooks_for: HooksFor | None = None
        self.extensions: list[Extension] = []
        # By job name: the extension to load for a commit that deletes such a job.
        self.on_deletion: dict[str, Callable[[], Extension]] = {}
        self.conflicts = Conflicts()
        self._arrivals = Arrivals()
        self._notified = 0.0
        self._is_upgraded = False

    @property
    def listen(self) -> Callable[[], Listener] | None:
        """How a worker hears the store's hints. None if an extension carries them instead."""
        return None if any(each.carries_hints for each in self.extensions) else self.store.listen

    def _extensions_for(self, unit: UnitOfWork) -> list[Extension]:
        names = {unit.after[job_id].name for job_id in unit.deleted} & self.on_deletion.keys()
        return self.extensions + [self.on_deletion[name]() for name in names]

    def close(self) -> None:
        for extension in self.extensions:
            extension.close()
        self.store.close()

    def unit_of_work(self, owner: str = "", reader: Reader | None = None) -> UnitOfWork:
        if not self._is_upgraded:
            self.upgrade()
        return self._new_unit(owner, reader)

    def migrate(self) -> int:
        steps = self.store.migrate()
        self.upgrade()
        return steps

    def upgrade(self) -> None:
        """Finish what the store's migration began. It costs a process one read."""
        is_done = not with_second_try(lambda: self.store.cells([upgrade.UPGRADE]))
        while not is_done:
            try:
                is_done = with_second_try(lambda: self._attempt(self._new_unit(), upgrade.go_on))
            except Conflict:  # another process is at it, and goes faster alone
                time.sleep(random.uniform(0, 0.2))
        self._is_upgraded = True

    def _new_unit(self, owner: str = "", reader: Reader | None = None) -> UnitOfWork:
        unit = UnitOfWork(self.store if reader is None else reader, self.clock.now(), owner=owner)
        unit.arrivals = self._arrivals
        if self.hooks_for is not None:
            unit.hooks_for = self.hooks_for
        return unit

    def finish(self, unit: UnitOfWork) -> None:
        """Add to a decision all that follows from it."""
        propagate(unit)
        for extension in self._extensions_for(unit) if unit.deleted else self.extensions:
            extension.before_commit(unit)

    def transact(
        self, decide: Callable[[UnitOfWork], T], *, patience: float = PATIENCE, yields: bool = False
    ) -> T:
        """Decide and commit, again and again until nothing that was read has changed meanwhile.

        `yields` is for a decision that many workers make about one cell.
        """
        began, conflicts, owner = time.monotonic(), 0, ""
        while True:
            attempted = time.monotonic()
            unit = self.unit_of_work(owner)
            unit.conflicts = conflicts
            try:
                return self._attempt(unit, decide)
            except Conflict as conflict:
                conflicts += 1
                self.conflicts.count(unit.contended_cells)
                took = time.monotonic() - attempted
                # Do not give up on a slow decision before it has tried with a reservation.
                if time.monotonic() - began > patience and (
                    conflicts > RESERVE_AFTER or not patience or took > 1.5
                ):
                    raise Conflict(
                        f"Others kept changing or locking what this needed ({conflict}). Nothing "
                        "was stored. An open transaction may hold the same id or key."
                    ) from None
                if yields and time.monotonic() - began < patience / 2:
                    # Among equals, reserving only adds writes, and losers that hurry back queue
                    # up for the row's lock.
                    time.sleep(random.uniform(0, min(took * 2 ** min(conflicts - 1, 5), 0.3)))
                    continue
                if conflicts >= RESERVE_AFTER and unit.changed_cells:
                    owner = owner or new_id()
                    if self._reserve(unit.changed_cells, owner, min(2 * took + 0.02, 4.0)):
                        continue
                time.sleep(random.uniform(0, min(0.0005 * 2 ** min(conflicts, 10), 0.03)))

    def _attempt(self, unit: UnitOfWork, decide: Callable[[UnitOfWork], T]) -> T:
        try:
            result = decide(unit)
            self.finish(unit)
        except StoreError:
            raise
        except Exception:
            self._confirm_reads(unit)  # if stale reads caused the error, decide again instead
            raise
        if changes := unit.changes():
            for each in early.split(changes, unit.now) if changes.new_cells else (changes,):
                self.store.commit(each)
            self.committed(unit)
        else:
            self._confirm_reads(unit)
        return result

    def _confirm_reads(self, unit: UnitOfWork) -> None:
        """Raise `Conflict` unless all that a decision read was true at one instant."""
        if unit.reads > 1 and ((checks := unit.checks()).read_jobs or checks.read_cells):
            self.store.commit(checks)

    def _reserve(self, keys: list[str], owner: str, duration: float) -> bool:
        """Keep quick decisions off these cells, so that a slow one does not lose every race."""
        for _ in range(3):
            unit = self.unit_of_work(owner)
            unit.reserve(keys[:100], unit.now + duration)
            with suppress(Conflict):
                if not (changes := unit.changes()):
                    return False
                self.store.commit(changes)
                return True
        return False

    def committed(self, unit: UnitOfWork) -> None:
        if unit.hints:
            self.notify()
        for extension in self._extensions_for(unit) if unit.deleted else self.extensions:
            try:
                extension.after_commit(unit)
            except Exception:
                log.exception("An observer failed after a commit")

    def notify(self) -> None:
        now = time.monotonic()
        if now - self._notified > HINT_INTERVAL:
            self._notified = now
            with suppress(StoreError):  # workers also poll, so a lost hint only delays a job
                if self.listen is not None:
                    self.store.notify()

    def submit(self, submission: Submission) -> list[Receipt]:
        began = time.monotonic()
        decide = partial(submitting.submit, submission=submission)
        try:
            return self.add_jobs(decide, submission)
        except StoreUnavailable:
            if not deserves_second_try(began):
                raise
        # The first try may have been stored, with only its reply lost. So check for taken ids.
        was_fresh, submission.fresh = submission.fresh, False
        receipts = self.add_jobs(decide, submission, patience=1)
        for plan, receipt in zip(submission.plans, receipts, strict=True):
            if was_fresh and receipt.id == plan.id:
                receipt.duplicate = False
        return receipts

    def add_jobs(
        self,
        decide: Callable[[UnitOfWork], list[Receipt]],
        submission: Submission,
        patience: float = PATIENCE,
    ) -> list[Receipt]:
        """Like `transact`, and then store the jobs that were too many for one commit."""

        def first(unit: UnitOfWork) -> tuple[list[Receipt], UnitOfWork]:
            unit.stores_pieces = True
            return decide(unit), unit

        receipts, unit = self.transact(first, patience=patience)
        if (staged := unit.staged) is None:
            return receipts

        def next_piece(unit: UnitOfWork) -> dict[str, Receipt] | None:
            unit.stores_pieces = True
            return submitting.store_piece(unit, staged, keep_duplicates=submission.keep_duplicates)

        later: dict[str, Receipt] = {}
        with suppress(StoreError):  # they are safe, and a worker stores the rest
            while (more := self.transact(next_piece)) is not None:
                later |= more
        return [later.get(receipt.id, receipt) for receipt in receipts]

    def whole(
        self, jobs: list[Record], wanted: Callable[[Record], list[Part]] = parts.parts_of
    ) -> Iterator[Record]:
        """The jobs with their parts, read a few megabytes at a time.

        A job whose part has gone is read again, and left out if it is deleted.
        """
        for chunk in parts.in_chunks(jobs, wanted):
            keys = [part.cell for job in chunk for part in wanted(job)]
            cells = self.read(lambda store: store.cells(keys)) if keys else []  # noqa: B023
            values = {cell.key: bytes(cell_value(cell, Raw)) for cell in cells}
            del cells
            for job in chunk:
                if all(part.cell in values for part in wanted(job)):
                    yield parts.attached(job, values) if values else job
                    continue
                for newer in self.store.jobs([job.id]):
                    if newer.token == job.token:
                        raise StoreError(f"A value of job {job.id} is missing from the store.")
                    yield from self.whole([newer], wanted)

    def with_parts(self, job: Record) -> Record:
        """The job as it is given, with those of its parts that are still stored."""
        return self.unit_of_work().whole(job) if parts.parts_of(job) else job

    def read(self, look: Callable[[Store], T]) -> T:
        if not self._is_upgraded:
            self.upgrade()
        return with_second_try(lambda: look(self.store))

    def cell_pages(self, prefix: str, size: int) -> Iterator[list[Cell]]:
        """All the cells with this prefix, highest key first."""
        before: str | None = None
        while page := self.read(lambda store: store.scan_cells(prefix, size, before)):  # noqa: B023
            yield page
            before = page[-1].key


def distinct(connections: Iterable[Connection]) -> list[Connection]:
    """The first connection to each store, as two names may have the same URL."""
    firsts: dict[object, Connection] = {}
    for connection in connections:
        firsts.setdefault(connection.address, connection)
    return list(firsts.values())
