"""The time by which decisions are made, and reading again from a store that was idle."""

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from jobkeel.errors import StoreUnavailable
from jobkeel.stores.protocol import Store

T = TypeVar("T")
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
        # The store read its clock at some time between `asked` and `answered`. Move the offset only
        # as far as that range demands, so that a slow answer does not spoil a good estimate.
        self.offset = min(max(self.offset, moment - answered), moment - asked)
        self._read = (answered, time.time())

    def is_stale(self) -> bool:
        monotonic, wall = self._read
        # The wall clock shows a suspend, during which the monotonic clock stands still.
        return time.monotonic() - monotonic > CLOCK_LIFETIME or time.time() - wall > CLOCK_LIFETIME

    def now(self) -> float:
        if self.is_stale():
            with_second_try(self.refresh)
        return time.monotonic() + self.offset


class VirtualClock:
    """Real time, plus all the waiting that was skipped."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def set(self, moment: float) -> None:
        self._offset = moment - time.monotonic()

    def advance_to(self, moment: float) -> None:
        self._offset += max(0.0, moment - self.now())


def deserves_second_try(began: float) -> bool:
    """Whether a call failed quickly, as it does on a connection that died while idle.

    A new connection cures that. After a slow failure, a second try would only double the wait.
    """
    return time.monotonic() - began <= 1.0


def with_second_try(read: Callable[[], T]) -> T:
    """Read again in case the connection died while it was idle."""
    began = time.monotonic()
    try:
        return read()
    except StoreUnavailable:
        if not deserves_second_try(began):
            raise
    return read()
