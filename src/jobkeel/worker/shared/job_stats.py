"""How long the jobs of one name take, which decides how many are claimed ahead of need."""

from typing import Any

from jobkeel.definitions import options
from jobkeel.definitions.job import Job

CLAIM_AHEAD = 0.05  # how much work, in seconds for each slot, is claimed before a slot is free
QUICK = CLAIM_AHEAD / 2  # only jobs with a shorter mean run time are claimed ahead
MANY_NAMES = 12
BYTE_TIME = 1e-8  # what passing on a byte costs. It keeps claims of large jobs to a few megabytes
START_WITHIN = 0.2  # a job that was claimed ahead and has not started by then is given back


class FirstRuns:
    """What to expect of a job that has not been measured: no quick one, until many others were."""

    def __init__(self) -> None:
        self._longest = QUICK
        self._count = 0

    @property
    def expected(self) -> float:
        return min(self._longest, QUICK) if self._count >= MANY_NAMES else QUICK

    def add(self, seconds: float) -> None:
        self._longest, self._count = max(seconds, 0.7 * self._longest), self._count + 1


class JobStats:
    """All jobs of one name: their settings on this worker, and their mean run time."""

    def __init__(
        self, job: Job[..., Any], defaults: options.Defaults, first_runs: FirstRuns
    ) -> None:
        self.retry = options.retry_policy(job.options, defaults)
        self.timeout = options.timeout(job.options, defaults)
        self._first_runs = first_runs
        self._mean: float | None = None

    @property
    def mean_run_time(self) -> float:
        return self._first_runs.expected if self._mean is None else self._mean

    def measure(self, runs: list[float]) -> None:
        """The old mean counts as one run, so a few slow runs show at once."""
        mean = (self.mean_run_time + sum(runs)) / (1 + len(runs))
        if self._mean is None:
            self._first_runs.add(max(runs))
        self._mean = mean

    def has_run_for(self, seconds: float) -> None:
        self._first_runs.add(seconds)
        self._mean = max(self.mean_run_time, seconds)
