"""A worker's state toward one connection, and the frame for the threads that serve it."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from jobkeel.engine.connection import Connection
from jobkeel.errors import Conflict, StoreError
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.shared.claims import ClaimedJob
from jobkeel.worker.shared.worker_state import WorkerState

log = logging.getLogger("jobkeel")
RETRY_PAUSE = 0.1
REPEAT_WARNING_AFTER = 30.0


class Services:
    def __init__(self, worker: WorkerState, connection: Connection) -> None:
        self.worker = worker
        self.connection = connection
        self.store = connection.store
        self.queues = worker.options.queues
        self.closing = threading.Event()
        self.callbacks = FailureFunctions(self)
        # Each wakes one thread.
        self.to_claim = threading.Event()
        self.to_write = threading.Event()
        self.to_upkeep = threading.Event()
        self.to_submit = threading.Event()
        # Under the worker's lock
        self.held: set[ClaimedJob] = set()  # from its claim until its outcome is stored
        self.finished: list[ClaimedJob] = []
        self.notes: set[ClaimedJob] = set()
        self.writing = 0  # how many outcomes are on their way to the store
        self.claiming = False
        # Each written by one thread. Times are on the monotonic clock.
        self.lease_expires = 0.0  # by the store's clock
        self.lease_until = 0.0
        self.safe_until = 0.0  # a little earlier: no job starts after this
        self.steady_from = 0.0  # from when it has been in touch for long enough to rescue others
        self.hinted = 0.0
        self.polled = 0.0  # when it last looked for work, or had no room, with nothing amiss
        self.write_failing = False
        self.has_more = True  # the last look left jobs in the store
        self.doubt_until: float | None = None  # a claim got no answer, and may yet take effect
        self.drained_at: int | None = None  # `worker.completed` when it last found nothing to come
        self.kept_up = False  # upkeep has made its first round
        self._warned: dict[object, float] = {}
        self._threads: list[threading.Thread] = []

    def hint(self) -> None:
        """There may be work."""
        self.hinted = monotonic()
        self.to_claim.set()
        self.to_upkeep.set()

    def start(self, name: str, step: Callable[[], object]) -> None:
        """Repeat `step` in a thread until the services closes, whatever it raises."""

        def repeat() -> None:
            while not self.closing.is_set():
                with self.surviving(name):
                    step()

        self.worker.divert_app_code()
        self._threads.append(threading.Thread(target=repeat, name=f"jobkeel-{name}", daemon=True))
        self._threads[-1].start()

    @contextmanager
    def surviving(self, task: str) -> Iterator[None]:
        try:
            yield
        except Conflict:
            self.closing.wait(0.01)
        except StoreError as error:
            self.warn(type(error).__name__, f"{error} Trying again.")
            self.closing.wait(RETRY_PAUSE)
        except BaseException as error:  # even SystemExit, which would end the thread in silence
            self.report(task, error, f"The worker's {task} failed. Trying again.")
            self.closing.wait(10 * RETRY_PAUSE)

    def warn(self, topic: str, message: str) -> None:
        if self._is_news(topic):
            self.worker.log.send(log.warning, "%s", message)

    def report(self, task: str, error: BaseException, message: str = "") -> None:
        """Log an unexpected exception with its traceback, unless the same was logged just now."""
        places = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
        message = message or f"The worker's {task} failed."
        if self._is_news((message, type(error), *places[-1:])):
            self.worker.log.send(partial(log.error, exc_info=error), "%s", message)

    def _is_news(self, topic: object) -> bool:
        now = monotonic()
        if now - self._warned.get(topic, -REPEAT_WARNING_AFTER) < REPEAT_WARNING_AFTER:
            return False
        self._warned[topic] = now
        return True

    def close(self, timeout: float) -> None:
        self.closing.set()
        for event in (self.to_claim, self.to_write, self.to_upkeep, self.to_submit):
            event.set()
        deadline = monotonic() + timeout
        for thread in self._threads:
            if thread.name != "jobkeel-listener":  # it only reads, and may be in a long wait
                thread.join(max(0, deadline - monotonic()))
        if all(services.closing.is_set() for services in self.worker.links):
            self.worker.stop_diverting()
