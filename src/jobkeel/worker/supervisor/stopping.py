"""When a worker stops, and how it winds down. The main thread calls this, holding the lock."""

import logging
import math
import signal
from time import monotonic

from jobkeel import system
from jobkeel.model.records import Ending
from jobkeel.worker.shared.child import KILL_AFTER
from jobkeel.worker.shared.worker_state import WorkerState

log = logging.getLogger("jobkeel")
SAME_SIGNAL_WITHIN = 0.05  # a wrapper such as `timeout` signals both the worker and its group
LAST_WRITES = 3.0  # seconds after the grace and the kill, for outcomes to reach the store


class Stopping:
    def __init__(self, worker: WorkerState) -> None:
        self._worker = worker
        self.signals = 0  # how many have come. A second one ends the grace
        self.time_is_up_at = monotonic() + (worker.options.max_time or math.inf)
        self._last_signal = (0, 0.0)
        self._grace_ends = math.inf
        self._announced = False

    def handle_signals(self) -> None:
        for number in system.STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        """It can interrupt the main thread in the middle of a change, so it only counts."""
        last, at = self._last_signal
        if number != last or monotonic() - at > SAME_SIGNAL_WITHIN:
            self.signals += 1
            self._last_signal = (number, monotonic())
        self._worker.wake()

    def look_for_reason(self, now: float) -> None:
        worker, options = self._worker, self._worker.options
        if self.signals:
            worker.request_stop("signal")
            grace = options.grace if self.signals == 1 else 0
            self._grace_ends = min(self._grace_ends, now + grace)
        elif worker.stop_reason:
            return
        elif options.max_jobs is not None and worker.completed >= options.max_jobs:
            worker.request_stop("max-jobs")
        elif now >= self.time_is_up_at:
            worker.request_stop("max-time")
        elif worker.is_idle and all(c.drained_at == worker.completed for c in worker.connections):
            worker.request_stop("empty")
        elif options.give_up_after is not None:
            last_renewal = max(each.lease.until for each in worker.connections) - worker.app.lease
            if now - last_renewal > options.give_up_after:
                worker.request_stop("unreachable")
                self._grace_ends = now + options.grace

    def wind_down(self, now: float) -> bool:
        """Give back what has not started, and end the children. Return whether all is done."""
        worker = self._worker
        if not self._announced and (running := len(worker.running_jobs())):
            message = "Stopping (%s). Waiting for %d running job(s)."
            worker.log.send(log.info, message, worker.stop_reason, running)
        self._announced = True
        for pool in worker.pools:
            pool.return_late(math.inf)
        for child in worker.children():
            child.wind_down(now)
        if now >= self._grace_ends:
            worker.stop_jobs(dict.fromkeys(worker.running_jobs(), Ending.INTERRUPTED))
        is_overdue = now > self._grace_ends + KILL_AFTER + LAST_WRITES
        return not any(worker.children()) and (is_overdue or worker.is_idle)
