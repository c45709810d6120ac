"""A bounded number of connections, shared by the threads of the process that opened them."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from jobkeel.errors import StoreUnavailable
from jobkeel.stores.url_errors import invalid

DEFAULT_SIZE = 10
WORKER_SIZE = 4  # a fleet has many workers, and PostgreSQL takes 100 connections by default
UNSTATED = 0  # the URL gives no size, so the process's default applies
LEAST_SIZE = 2  # one for a slow read, and one for everything else
LONGEST_WAIT = 5.0  # seconds
LONGEST_IDLE = 30.0  # routers and servers drop idle connections, often without a word


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)

# Closing a connection that came through a fork would end it for the parent too.
_inherited: list[object] = []
_default_sizes: dict[int, int] = {}  # by process, so that a forked child does not inherit one


def set_default_size(size: int) -> None:
    _default_sizes[os.getpid()] = size


def split_pool_size(url: str) -> tuple[str, int]:
    """The URL without its option `pool_size`, which no driver knows, and that option's value."""
    option = re.search(r"(?<=[?&])pool_size=([^&]*)&?", url)
    if option is None:
        return url, UNSTATED
    if not re.fullmatch(r"[0-9]{1,6}", option[1]) or int(option[1]) < LEAST_SIZE:
        raise invalid(url, f"pool_size must be a whole number, {LEAST_SIZE} or more")
    before, after = url[: option.start()], url[option.end() :]
    return before + after if after else before[:-1], int(option[1])


@dataclass(eq=False, slots=True)
class _Request:
    """One thread's wish for a connection, from the wait until it gives the connection back."""

    thread: int
    is_slow: bool
    granted: "threading.Event | None" = None  # only if it had to wait


class _Process(Generic[C]):
    """What a pool has in one process. A forked child starts with nothing."""

    def __init__(self) -> None:
        # Reentrant, as the garbage collector can end an abandoned snapshot at any moment.
        self.lock = threading.RLock()
        self.idle: list[tuple[C, float]] = []
        self.waiting: deque[_Request] = deque()
        self.served: list[_Request] = []
        self.lent: dict[int, _Request] = {}  # by the id of the connection


class Pool(Generic[C]):
    """Each connection from `take` must go to `give_back` or to `drop`. `size=None` has no bound."""

    def __init__(
        self,
        connect: Callable[[], C],
        longest_idle: float = LONGEST_IDLE,
        *,
        size: int | None = None,
        description: str = "",
    ) -> None:
        self._processes: dict[int, _Process[C]] = {}
        self._connect = connect
        self._longest_idle = longest_idle
        self._stated_size = size
        self._description = description

    @property
    def _size(self) -> int | None:
        if self._stated_size == UNSTATED:
            return _default_sizes.get(os.getpid(), DEFAULT_SIZE)
        return self._stated_size

    def _own(self) -> _Process[C]:
        pid = os.getpid()
        if pid not in self._processes:
            self._processes.setdefault(pid, _Process())
            for parent in self._processes.keys() - {pid}:
                _inherited.append(self._processes.pop(parent, None))
        return self._processes[pid]

    def take(self, *, slow: bool = False) -> C:
        """Wait for a connection, behind the threads that came earlier.

        `slow` is for a use that may last long. Such uses get half of the connections at most, so
        that they cannot keep a lease renewal or an enqueue waiting.
        """
        own, request = self._own(), _Request(threading.get_ident(), slow)
        try:
            if self._stated_size is not None:
                self._wait_for_turn(own, request)
            connection = self._idle_or_new(own)
            if self._stated_size is not None:
                own.lent[id(connection)] = request
        except BaseException:
            self._end(own, request)
            raise
        return connection

    def _wait_for_turn(self, own: _Process[C], request: _Request) -> None:
        with own.lock:
            # A thread that searches while it reads a snapshot must not wait for itself.
            if request.is_slow and any(each.thread == request.thread for each in own.served):
                request.is_slow = False
            if self._has_room(own, request):
                own.served.append(request)
                return
            request.granted = threading.Event()
            own.waiting.append(request)
        if not request.granted.wait(LONGEST_WAIT):
            share = "slow reads may use half of" if request.is_slow else "threads are using all of"
            raise StoreUnavailable(
                f"No connection to {self._description} came free in {LONGEST_WAIT:g} s: {share} "
                f"this process's {self._size} connections. If the server is healthy, raise "
                f"pool_size in the URL, as in ?pool_size={2 * (self._size or 0)}"
            )

    def _has_room(self, own: _Process[C], request: _Request) -> bool:
        size = self._size
        assert size is not None
        if request.is_slow and sum(each.is_slow for each in own.served) >= size // 2:
            return False
        return len(own.served) < size

    def _end(self, own: _Process[C], request: _Request) -> None:
        """Forget a request, and pass its turn to the first waiting one that has room."""
        with own.lock:
            if request in own.served:
                own.served.remove(request)
            elif request in own.waiting:
                own.waiting.remove(request)
            following = next((each for each in own.waiting if self._has_room(own, each)), None)
            if following is not None and following.granted is not None:
                own.waiting.remove(following)
                own.served.append(following)
                following.granted.set()

    def _idle_or_new(self, own: _Process[C]) -> C:
        while True:
            try:
                connection, since = own.idle.pop()
            except IndexError:
                return self._connect()
            if time.monotonic() - since < self._longest_idle:
                return connection
            discard(connection)

    def give_back(self, connection: C) -> None:
        own, now = self._own(), time.monotonic()
        request = own.lent.pop(id(connection), None)
        if request is None and self._stated_size is not None:  # it was taken before a fork
            _inherited.append(connection)
            return
        try:
            own.idle.append((connection, now))
            with suppress(IndexError):  # another thread took them meanwhile
                if now - own.idle[0][1] > self._longest_idle:
                    discard(own.idle.pop(0)[0])
        finally:
            if request is not None:
                self._end(own, request)

    def drop(self, connection: C) -> None:
        """Close a connection that is no longer fit for use, which makes room for a new one."""
        own = self._own()
        request = own.lent.pop(id(connection), None)
        try:
            discard(connection)
        finally:
            if request is not None:
                self._end(own, request)

    @contextmanager
    def lend(self) -> Iterator[C]:
        """For connections that an error leaves fit for use."""
        connection = self.take()
        try:
            yield connection
        finally:
            self.give_back(connection)

    def clear(self) -> None:
        idle = self._own().idle
        with suppress(IndexError):
            while True:
                discard(idle.pop()[0])

    __del__ = clear


def discard(connection: Closable) -> None:
    with suppress(Exception):
        connection.close()
