"""Logging, once for each kind, the jobs that this worker leaves as its code cannot run them."""

import logging

from jobkeel.worker.background import BackgroundQueue

log = logging.getLogger("jobkeel")
MOST_KINDS = 1000


class LeftJobs:
    def __init__(self, queue: BackgroundQueue) -> None:
        self._queue = queue
        self._told: set[tuple[str, str | None]] = set()

    def tell(self, name: str, unknown: str | None = None) -> None:
        """`unknown` is an argument, or a field such as "request.dry_run". None means the job."""
        if (name, unknown) in self._told or len(self._told) > MOST_KINDS:
            return
        self._told.add((name, unknown))
        if len(self._told) > MOST_KINDS:
            message = "This worker leaves over %d kinds of job, and will name no more of them."
            self._queue.send(log.warning, message, MOST_KINDS)
        elif unknown is None:
            message = "Leaving %r jobs for another worker: this one's code has no job of that name."
            self._queue.send(log.warning, message, name)
        else:
            message = "Leaving %r jobs with the %s %r for another worker: this one's code lacks it."
            part = "field" if "." in unknown else "argument"
            self._queue.send(log.warning, message, name, part, unknown)
