"""A thread and a queue for each listener, so that a slow one delays and crowds out no other."""

import threading
from time import monotonic

from jobkeel.client.listeners import Event, Listener, Listeners, call
from jobkeel.worker.background import BackgroundQueue


class ListenerThreads:
    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self._lock = threading.Lock()
        self._queues: dict[tuple[int, int], BackgroundQueue] = {}

    def deliver(self, event: Event) -> None:
        for listener in self._listeners.by_kind.get(event.kind, ()):
            self._queue(listener).send(call, listener, event)

    def _queue(self, listener: Listener) -> BackgroundQueue:
        """One for all of a listener's kinds of event, which it therefore hears in order."""
        # By identity, as a listener need not be hashable. A bound method is made anew at each use.
        function = getattr(listener, "__func__", listener)
        key = id(function), id(getattr(listener, "__self__", None))
        with self._lock:
            if key not in self._queues:
                name = getattr(function, "__name__", type(function).__name__)
                self._queues[key] = BackgroundQueue(f"listener {name}")
            return self._queues[key]

    def catch_up(self, timeout: float) -> None:
        deadline = monotonic() + timeout
        with self._lock:
            queues = list(self._queues.values())
        for queue in queues:
            queue.catch_up(max(0, deadline - monotonic()))
