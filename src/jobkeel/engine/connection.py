"""A connection: one store, its clock, and the loop that decides and commits."""

import logging
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from jobkeel.errors import Conflict, StoreError, StoreUnavailable
from jobkeel.model.changes import Reader
from jobkeel.model.ids import new_id
from jobkeel.model.plans import Receipt, Submission
from jobkeel.policy import submission as submitting
from jobkeel.policy import upgrade
from jobkeel.policy.propagation import propagate
from jobkeel.policy.unit_of_work import HooksFor, UnitOfWork
from jobkeel.stores.protocol import HINT_INTERVAL, Listener, Store

T = TypeVar("T")
log = logging.getLogger("jobkeel")

DEFAULT = "default"  # the name of the connection that every App has
PATIENCE = 5.0  # for conflicts; with one more commit that gets no reply, it stays under 10 s
RESERVE_AFTER = 3  # conflicts
CLOCK_LIFETIME = 10.0


class Clock(Protocol):
    def now(self) -> float: ...


class StoreClock:
    """The store's time, read now and then, and carried on by this host's monotonic clock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.offset = 0.0  # store time minus monotonic time; it starts on the early side
        self._read = (-CLOCK_LIFETIME, 0.0)

    def refresh(self) -> None:
        asked = time.monotonic()
        moment = self._store.now()
        answered = time.monotonic()
        # A slow answer says little, so the offset moves only as far as it must to fit it.
        self.offset = min(max(self.offset, moment - answered), moment - asked)
        self._read = (answered, time.time())

    def now(self) -> float:
        monotonic, wall = self._read
        # The wall clock shows a suspend, during which the monotonic clock stands still.
        if time.monotonic() - monotonic > CLOCK_LIFETIME or time.time() - wall > CLOCK_LIFETIME:
            with_second_try(self.refresh)
        return time.monotonic() + self.offset


def _deserves_second_try(began: float) -> bool:
    """A connection that died while idle fails at once. A slow failure would only be repeated."""
    return time.monotonic() - began <= 1.0


def with_second_try(read: Callable[[], T]) -> T:
    """Read again in case the connection died while it was idle."""
    began = time.monotonic()
    try:
        return read()
    except StoreUnavailable:
        if not _deserves_second_try(began):
            raise
    return read()


class Connection:
    def __init__(self, name: str, store: Store, clock: Clock | None = None) -> None:
        self.name = name
        self.store = store
        self.address: object = id(store)  # equal for connections that lead to the same store
        self.store_clock = StoreClock(store)
        self.clock = clock or self.store_clock
        self.inline = False  # its jobs run in the caller
        self.hooks_for: HooksFor | None = None
        # Called with each decision's unit: just before its commit, and once it has committed.
        self.finishers: list[Callable[[UnitOfWork], None]] = []
        self.observers: list[Callable[[UnitOfWork], None]] = []
        self.closers: list[Callable[[], None]] = []  # called before the store closes
        # How hints travel. A broker replaces both.
        self.send_hint: Callable[[], None] = store.notify
        self.listen: Callable[[], Listener] | None = store.listen
        self._notified = 0.0
        self._is_upgraded = False

    def close(self) -> None:
        for closer in self.closers:
            closer()
        self.store.close()

    def unit_of_work(self, owner: str = "", reader: Reader | None = None) -> UnitOfWork:
        if not self._is_upgraded:
            self.upgrade()
        return self._new_unit(owner, reader)

    def upgrade(self) -> None:
        """Finish what the store's migration began. It costs a process one read."""
        go_on = partial(upgrade.go_on, scan=self.store.scan_cells)
        self._is_upgraded = not self.read(lambda store: store.cells([upgrade.UPGRADE]))
        while not self._is_upgraded:
            with suppress(Conflict):  # another process has done this part
                self._is_upgraded = self.read(lambda _: self._attempt(self._new_unit(), go_on))

    def _new_unit(self, owner: str = "", reader: Reader | None = None) -> UnitOfWork:
        unit = UnitOfWork(self.store if reader is None else reader, self.clock.now(), owner=owner)
        if self.hooks_for is not None:
            unit.hooks_for = self.hooks_for
        return unit

    def finish(self, unit: UnitOfWork) -> None:
        """Add to a decision all that follows from it."""
        propagate(unit)
        for finisher in self.finishers:
            finisher(unit)

    def transact(self, decide: Callable[[UnitOfWork], T], *, patience: float = PATIENCE) -> T:
        """Decide and commit, again and again until nothing that was read has changed meanwhile."""
        began, conflicts, owner = time.monotonic(), 0, ""
        while True:
            attempted = time.monotonic()
            unit = self.unit_of_work(owner)
            try:
                return self._attempt(unit, decide)
            except Conflict as conflict:
                conflicts += 1
                took = time.monotonic() - attempted
                # A large decision always gets its turn with a reservation.
                if time.monotonic() - began > patience and (
                    conflicts > RESERVE_AFTER or not patience or took > 1.5
                ):
                    raise Conflict(
                        f"Others kept changing or locking what this needed ({conflict}). Nothing "
                        "was stored. An open transaction may hold the same id or key."
                    ) from None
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
            self._confirm_reads(unit)  # a refusal is an answer too
            raise
        if changes := unit.changes():
            self.store.commit(changes)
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
        for observer in self.observers:
            try:
                observer(unit)
            except Exception:
                log.exception("An observer failed after a commit")

    def notify(self) -> None:
        now = time.monotonic()
        if now - self._notified > HINT_INTERVAL:
            self._notified = now
            with suppress(StoreError):  # polling is the truth
                self.send_hint()

    def submit(self, submission: Submission) -> list[Receipt]:
        began = time.monotonic()
        try:
            return self.transact(lambda unit: submitting.submit(unit, submission))
        except StoreUnavailable:
            if not _deserves_second_try(began):
                raise
        # The first try may have lost only its reply.
        was_fresh, submission.fresh = submission.fresh, False
        receipts = self.transact(lambda unit: submitting.submit(unit, submission), patience=1)
        for plan, receipt in zip(submission.plans, receipts, strict=True):
            if was_fresh and receipt.id == plan.id:
                receipt.duplicate = False
        return receipts

    def read(self, look: Callable[[Store], T]) -> T:
        return with_second_try(lambda: look(self.store))


def distinct(connections: Iterable[Connection]) -> list[Connection]:
    """The first connection to each store, as two names may have the same URL."""
    firsts: dict[object, Connection] = {}
    for connection in connections:
        firsts.setdefault(connection.address, connection)
    return list(firsts.values())
