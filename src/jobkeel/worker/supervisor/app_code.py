"""Running the app's listeners and log handlers in threads that no job depends on.

Each listener has its own thread and queue, so that a slow one delays no other.
"""

import logging
import threading
from time import monotonic

from jobkeel.client.listeners import Event, Listener, Listeners, call
from jobkeel.worker.background import BackgroundQueue

log = logging.getLogger("jobkeel")


class AppCodeThreads:
    def __init__(self, listeners: Listeners, log_queue: BackgroundQueue) -> None:
        self._listeners = listeners
        self._log_queue = log_queue
        self._lock = threading.Lock()
        self._queues: dict[tuple[int, int], BackgroundQueue] = {}
        listeners.deliver = self._deliver
        log.filters = [self._divert_record, *log.filters]  # before the app's own filters

    def _divert_record(self, record: logging.LogRecord) -> bool:
        if threading.current_thread() is self._log_queue.thread:
            return True
        self._log_queue.send(log.handle, record)
        return False

    def _deliver(self, event: Event) -> None:
        for listener in self._listeners.by_kind.get(event.kind, ()):
            self._queue(listener).send(call, listener, event)

    def _queue(self, listener: Listener) -> BackgroundQueue:
        """A listener has one queue for all kinds of event, and so hears them in order."""
        # By identity, as a listener need not be hashable. A bound method is made anew at each use.
        function = getattr(listener, "__func__", listener)
        key = id(function), id(getattr(listener, "__self__", None))
        with self._lock:
            if key not in self._queues:
                name = getattr(function, "__name__", type(function).__name__)
                self._queues[key] = BackgroundQueue(f"listener {name}")
            return self._queues[key]

    def close(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        with self._lock:
            queues = list(self._queues.values())
        for queue in queues:
            queue.catch_up(max(0, deadline - monotonic()))
        log.filters = [each for each in log.filters if each != self._divert_record]
