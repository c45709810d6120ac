"""When a job that failed or released itself gets another run."""

import random
from collections.abc import Callable

from msgspec import Struct

from jobkeel.model.checks import LONGEST
from jobkeel.model.records import Record

DEFAULT_TRIES = 3
CRASH_BUDGET = 3
LONGEST_DEFAULT_BACKOFF = 3600.0


def default_backoff(failures: int) -> float:
    """About 2, 4, 8 ... seconds. The jitter spreads out jobs that failed together."""
    return min(2.0 ** min(failures, 20), LONGEST_DEFAULT_BACKOFF) * random.uniform(0.5, 1.0)


class Retry(Struct, frozen=True):
    tries: int | None = DEFAULT_TRIES
    backoff: Callable[[int], float] = default_backoff
    period: float = LONGEST  # from the first run, so that waiting in the queue spends none of it
    deadline: float = float("inf")
    max_releases: int | None = None
    fail_on_timeout: bool = False

    def has_tries(self, job: Record) -> bool:
        return self.tries is None or job.failures < self.tries

    def has_releases(self, job: Record) -> bool:
        return self.max_releases is None or job.releases <= self.max_releases

    def last_start(self, first_start: float) -> float | None:
        """When the job's last retry may start, if `retry_for` limits that."""
        if self.period == LONGEST and self.deadline == float("inf"):
            return None
        return min(first_start + self.period, self.deadline)
