"""Noticing in the store that a running job or the whole worker is to stop."""

from contextlib import suppress
from time import monotonic

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes
from jobkeel.model.records import Ending
from jobkeel.policy import operations, runs
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob

IMPORTED = monotonic()  # the command imports the worker before the App
CHECK_INTERVAL, LONGEST_PAUSE = 0.2, 1.0


class StopRequests:
    def __init__(self, services: Services) -> None:
        self._services = services
        control = operations.control(services.connection.unit_of_work())
        # A restart that was asked for while the App was loading may be meant for newer code.
        is_recent = control.restarted > IMPORTED + services.connection.store_clock.offset
        self._restarts = control.restarts - is_recent
        self._wake = services.state.upkeep_event()

    def step(self) -> None:
        """Obey a restart, and stop jobs that were cancelled or are no longer this worker's."""
        services, worker = self._services, self._services.worker
        self._wake.clear()
        if operations.control(services.connection.unit_of_work()).restarts > self._restarts:
            worker.request_stop("restart")
        running = [job for job in worker.running_jobs() if job.source is services.state]
        if running := [job for job in running if job.stop is None]:
            self._check(running)
        if not services.closing.wait(CHECK_INTERVAL):
            self._wake.wait(min(worker.options.sleep, LONGEST_PAUSE) - CHECK_INTERVAL)

    def _check(self, running: list[ClaimedJob]) -> None:
        """Check the tokens with an empty commit, and read the records only if one has changed."""
        store = self._services.store
        calls = [(job, each.record) for job in running for each in (job, *job.others)]
        if not any(record.cancelling for _, record in calls):
            with suppress(Conflict):
                store.commit(Changes(read_jobs={r.id: r.token for _, r in calls}))
                return
        current = {job.id: job for job in store.jobs([record.id for _, record in calls])}
        reasons = {}
        for job, record in calls:  # any job of a bulk call stops the whole call
            if not runs.is_same_run(record, current.get(record.id)):
                reasons[job] = Ending.INTERRUPTED
            elif current[record.id].cancelling:
                reasons[job] = Ending.CANCELLED
        self._services.worker.stop_jobs(reasons)
