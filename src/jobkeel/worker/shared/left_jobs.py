"""Saying, once for each kind, which jobs this worker leaves because its code cannot run them."""

import logging
import threading
from typing import Any

from jobkeel.definitions.job import Job
from jobkeel.model.lanes import ReadyLane
from jobkeel.worker.background import BackgroundQueue

log = logging.getLogger("jobkeel")
MOST_KINDS = 1000


class LeftJobs:
    def __init__(self, queue: BackgroundQueue) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._told: set[tuple[str, str | None]] = set()

    def tell_of_lane(self, lane: ReadyLane, job: Job[..., Any] | None) -> None:
        if job is None:
            self.tell(lane.name)
        for parameter in sorted(lane.parameters):
            if job is not None and not job.accepts({parameter}):
                self.tell(lane.name, parameter)

    def tell(self, name: str, unknown: str | None = None) -> None:
        """`unknown` is an argument, or a field such as "request.dry_run". None means the job."""
        with self._lock:
            if (name, unknown) in self._told or len(self._told) > MOST_KINDS:
                return
            self._told.add((name, unknown))
            is_one_too_many = len(self._told) > MOST_KINDS
        if is_one_too_many:
            message = "This worker leaves over %d kinds of job, and will name no more of them."
            self._queue.send(log.warning, message, MOST_KINDS)
        elif unknown is None:
            message = "Leaving %r jobs for another worker: this one's code has no job of that name."
            self._queue.send(log.warning, message, name)
        else:
            message = "Leaving %r jobs with the %s %r for another worker: this one's code lacks it."
            part = "field" if "." in unknown else "argument"
            self._queue.send(log.warning, message, name, part, unknown)
