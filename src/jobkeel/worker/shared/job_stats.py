"""How long the jobs of one name take, which decides how many are claimed ahead of need."""

from typing import Any

from jobkeel.definitions import options
from jobkeel.definitions.job import Job

CLAIM_AHEAD = 0.05  # how much work, in seconds for each slot, is claimed before a slot is free
QUICK = CLAIM_AHEAD / 2  # only jobs with a shorter mean run time are claimed ahead
START_WITHIN = 0.2  # a job that was claimed ahead and has not started by then is given back


class JobStats:
    """All jobs of one name: their settings on this worker, and their mean run time."""

    def __init__(self, job: Job[..., Any], defaults: options.Defaults) -> None:
        self.retry = options.retry_policy(job.options, defaults)
        self.timeout = options.timeout(job.options, defaults)
        self.mean_run_time = QUICK  # a job does not count as quick until it has been measured
