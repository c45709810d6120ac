"""Idle connections, kept for any thread of the process that opened them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

LONGEST_IDLE = 30.0  # routers and servers drop idle connections, often without a word


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)

# Closing a connection that came through a fork would end it for the parent too.
_inherited: list[object] = []


class Pool(Generic[C]):
    def __init__(self, connect: Callable[[], C], longest_idle: float = LONGEST_IDLE) -> None:
        self._connect = connect
        self._longest_idle = longest_idle
        self._pid = os.getpid()
        self._idle: list[tuple[C, float]] = []

    def _own_idle(self) -> list[tuple[C, float]]:
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            self._idle, self._pid = [], os.getpid()
        return self._idle

    def take(self) -> C:
        idle = self._own_idle()
        while True:
            try:
                connection, since = idle.pop()
            except IndexError:
                return self._connect()
            if time.monotonic() - since < self._longest_idle:
                return connection
            discard(connection)

    def give_back(self, connection: C) -> None:
        idle, now = self._own_idle(), time.monotonic()
        idle.append((connection, now))
        if len(idle) > 1:
            with suppress(IndexError):  # another thread took them meanwhile
                if now - idle[0][1] > self._longest_idle:
                    discard(idle.pop(0)[0])

    @contextmanager
    def lend(self) -> Iterator[C]:
        """For connections that an error leaves fit for use."""
        connection = self.take()
        try:
            yield connection
        finally:
            self.give_back(connection)

    def clear(self) -> None:
        idle = self._own_idle()
        with suppress(IndexError):
            while True:
                discard(idle.pop()[0])

    __del__ = clear


def discard(connection: Closable) -> None:
    with suppress(Exception):
        connection.close()
