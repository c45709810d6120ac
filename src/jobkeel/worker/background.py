"""A thread for work that may block, such as writing a log line, and must hold up no job."""

import logging
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

log = logging.getLogger("jobkeel")
MOST_WAITING = 50_000  # a waiting call keeps its jobs in memory


class BackgroundQueue:
    """When it falls far behind, it drops new calls, and says how many."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...], int]] = deque()
        self._changed = threading.Condition()
        self._load = self._dropped = 0  # sums of weights, where each job weighs 1
        self.thread = threading.Thread(target=self._run, name=f"jobkeel-{name}", daemon=True)
        self.thread.start()

    def send(self, function: Callable[..., object], *args: Any, weight: int = 1) -> None:
        with self._changed:
            if self._load >= MOST_WAITING:
                self._dropped += weight
                return
            self._load += weight
            self._calls.append((function, args, weight))
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            self._run_next()  # a function, so that a call's arguments are freed before the wait

    def _run_next(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._calls)
            function, args, weight = self._calls.popleft()
        try:
            function(*args)
        except BaseException:
            self._report_failure()
        with self._changed:
            self._load -= weight
            if self._dropped and not self._calls:
                message = "The worker's %s fell behind, and missed %d event(s)."
                self.send(log.warning, message, self._name, self._dropped)
                self._dropped = 0
            self._changed.notify_all()

    def _report_failure(self) -> None:
        try:
            log.exception("The worker's %s failed", self._name)
        except BaseException:  # a log handler or filter raises, so the log cannot be used
            with suppress(OSError, ValueError):  # standard error is closed too
                traceback.print_exc()

    def catch_up(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._load, timeout)
