"""A thread for work that may block, such as writing a log line, and must hold up no job."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

LONGEST_QUEUE = 100_000


class Courier:
    def __init__(self, name: str) -> None:
        self._name = name
        # When it falls far behind, the oldest errands are dropped.
        self._errands: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque(
            maxlen=LONGEST_QUEUE
        )
        self._called = threading.Event()
        threading.Thread(target=self._run, name=f"jobkeel-{name}", daemon=True).start()

    def send(self, function: Callable[..., object], *args: Any) -> None:
        self._errands.append((function, args))
        if not self._called.is_set():
            self._called.set()

    def _run(self) -> None:
        while self._called.wait():
            self._called.clear()
            while self._errands:
                function, args = self._errands.popleft()
                with suppress(BaseException):
                    function(*args)

    def catch_up(self, timeout: float) -> None:
        caught_up = threading.Event()
        self.send(caught_up.set)
        caught_up.wait(timeout)
