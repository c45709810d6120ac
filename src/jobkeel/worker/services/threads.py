"""Starting and ending one connection's services, and keeping them alive through errors."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from jobkeel.errors import Conflict, StoreError
from jobkeel.worker.shared.connection_state import ConnectionState
from jobkeel.worker.shared.worker_state import WorkerState

log = logging.getLogger("jobkeel")
RETRY_PAUSE = 0.1
REPEAT_WARNING_AFTER = 30.0


class Services:
    """A service is a thread that repeats one step. Each is given this object."""

    def __init__(self, worker: WorkerState, state: ConnectionState) -> None:
        self.worker = worker
        self.queues = worker.options.queues
        self.state = state
        self.connection = state.connection
        self.store = state.connection.store
        self.hint = state.hint
        self.closing = threading.Event()
        self._quiet_until: dict[object, float] = {}
        self._awaited: list[threading.Thread] = []

    def start(self, name: str, step: Callable[[], object], *, awaited: bool = True) -> None:
        """Repeat `step` in a thread until `close`, whatever it raises."""

        def repeat() -> None:
            while not self.closing.is_set():
                with self.surviving(name):
                    step()

        thread = threading.Thread(target=repeat, name=f"jobkeel-{name}", daemon=True)
        thread.start()
        if awaited:
            self._awaited.append(thread)

    @contextmanager
    def surviving(self, task: str) -> Iterator[None]:
        """Log what the block raises, and pause so that the next try does not come at once."""
        try:
            yield
        except Conflict:
            self.closing.wait(0.01)
        except StoreError as error:
            self.warn(type(error).__name__, f"{error} Trying again.")
            self.closing.wait(RETRY_PAUSE)
        except BaseException as error:  # even SystemExit, which would end the thread in silence
            self.report(error, f"The worker's {task} failed. Trying again.")
            self.closing.wait(10 * RETRY_PAUSE)

    def warn(self, topic: str, message: str) -> None:
        if self._is_due(topic):
            self.worker.log.send(log.warning, "%s", message)

    def report(self, error: BaseException, message: str) -> None:
        """Log an unexpected exception with its traceback, unless the same was logged just now."""
        lines = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
        if self._is_due((message, type(error), *lines[-1:])):
            self.worker.log.send(partial(log.error, exc_info=error), "%s", message)

    def _is_due(self, topic: object) -> bool:
        if is_due := monotonic() >= self._quiet_until.get(topic, 0.0):
            self._quiet_until[topic] = monotonic() + REPEAT_WARNING_AFTER
        return is_due

    def close(self, timeout: float) -> None:
        state, deadline = self.state, monotonic() + timeout
        self.closing.set()
        for event in (state.to_claim, state.to_write, state.to_rekey, *state.to_upkeep):
            event.set()
        for thread in self._awaited:
            thread.join(max(0, deadline - monotonic()))
