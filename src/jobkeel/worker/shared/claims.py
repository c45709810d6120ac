"""The supervisor's record of a job that it has claimed."""

import random
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from jobkeel.definitions import options
from jobkeel.definitions.job import Job
from jobkeel.definitions.options import Defaults
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record

if TYPE_CHECKING:
    from jobkeel.worker.services.threads import Services

CLAIM_AHEAD = 0.05  # how much work, in seconds for each slot, is claimed ahead of need
QUICK = CLAIM_AHEAD / 2
START_WITHIN = 0.2  # a job that was claimed ahead and has not started by then goes back
OVERHEAD = 0.00002  # what a child spends on a job besides the job's own time
BYTE_TIME = 1e-8  # what passing on a byte costs. It keeps a claim of large jobs to a few megabytes
SAMPLES = 32  # of the runs that a child reports at once


class JobStats:
    """All jobs of one name: their settings on this worker, and how long they take."""

    def __init__(self, job: Job[..., Any], defaults: Defaults) -> None:
        self.retry = options.retry_policy(job.options, defaults)
        self.timeout = options.timeout(job.options, defaults)
        self.mean_run_time = QUICK  # not quick, until it is measured


class ClaimedJob(Struct, eq=False, gc=False):
    record: Record
    services: "Services"
    stats: JobStats
    quick: bool  # it may wait in line behind others
    start_by: float  # times here are on the monotonic clock
    began: float | None = None
    progress_queued: bool = False
    progress: tuple[float, str | None] | None = None
    stop: Ending | None = None  # why the supervisor is stopping it
    held_up: bool = False  # its time ran out while another job blocked the loop
    loads: int = 0  # how many process-scoped providers it is waiting for
    loading_since: float = 0.0
    loading_time: float = 0.0  # of the waits that have ended
    position: str = ""  # its traceback when it was told to stop
    outcome: Outcome | None = None
    outdated: bool = False  # the record must be read again before it is written

    def record_loading(self, at: float, *, begins: bool) -> None:
        if self.loads:
            self.loading_time += at - self.loading_since
        self.loads += 1 if begins else -1
        self.loading_since = at

    def is_overdue(self, now: float) -> bool:
        if self.stats.timeout is None or self.began is None:
            return False
        until = self.loading_since if self.loads else now
        return until - self.began - self.loading_time > self.stats.timeout


def measure(ended: list[tuple[ClaimedJob, Outcome]]) -> None:
    """Update the mean run times. The old mean counts as one run, so slow runs show at once."""
    times: dict[JobStats, list[float]] = defaultdict(list)
    for job, outcome in random.sample(ended, SAMPLES) if len(ended) > SAMPLES else ended:
        if outcome.started and outcome.finished:
            size = len(job.record.args) + len(outcome.result)
            times[job.stats].append(outcome.finished - outcome.started + size * BYTE_TIME)
    for kind, runs in times.items():
        kind.mean_run_time = (kind.mean_run_time + sum(runs)) / (1 + len(runs))
