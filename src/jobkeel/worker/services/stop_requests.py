"""Noticing in the store that a running job or the whole worker is to stop. Upkeep calls this."""

import math
from time import monotonic

from jobkeel.model.records import Ending
from jobkeel.policy import operations, runs
from jobkeel.worker.services.threads import Services

IMPORTED = monotonic()  # the command imports the worker before the App
CHECK_INTERVAL = 0.2


class StopRequests:
    def __init__(self, services: Services) -> None:
        self._services = services
        control = operations.control(services.connection.unit_of_work())
        # A restart that was asked for while the App was loading may be meant for newer code.
        is_recent = control.restarted > IMPORTED + services.connection.store_clock.offset
        self._restarts = control.restarts - is_recent
        self._checked = 0.0

    def check(self, now: float) -> float:
        """Obey a restart, and stop jobs that were cancelled or are no longer this worker's."""
        if now < self._checked + CHECK_INTERVAL:
            return self._checked + CHECK_INTERVAL
        worker, unit = self._services.worker, self._services.connection.unit_of_work()
        self._checked = now
        if operations.control(unit).restarts > self._restarts:
            worker.request_stop("restart")
        running = [job for job in worker.running_jobs() if job.source is self._services.state]
        current, reasons = unit.jobs(job.record.id for job in running), {}
        for job in running:
            if not runs.is_same_run(job.record, current.get(job.record.id)):
                reasons[job] = Ending.INTERRUPTED
            elif current[job.record.id].cancelling:
                reasons[job] = Ending.CANCELLED
        worker.stop_jobs(reasons)
        return math.inf
