"""Roll-ups: how many runs ended, and how long they waited and ran, by queue, job and time."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jobkeel.model.grouping import alike
from jobkeel.model.records import Ending, Record, State
from jobkeel.policy.unit_of_work import UnitOfWork

ROLLUP = "rollup:"
TOTAL = ROLLUP + "total"
OTHER = "(other)"
MOST_SERIES, MOST_TOTAL_SERIES = 100, 500
FORGET_TOTAL_AFTER = 30 * 86400.0
FORGET_WRITER_AFTER = 3600.0
SAMPLES = 16  # the most runs of one job whose times are recorded in one commit
FAILURES = (Ending.FAILED, Ending.TIMED_OUT, Ending.CRASHED)
# Each bucket's upper bound, in seconds. One more bucket holds all that is longer.
BOUNDS = tuple(float(f"{m}e{power}") for power in range(-4, 9) for m in (1, 1.5, 2.5, 3.5, 5, 7.5))


class Period(NamedTuple):
    """A stretch of the past, as a number of slots of `step` seconds."""

    step: int
    slots: int

    def start_of(self, moment: float) -> int:
        return int(moment // self.step) * self.step

    def starts(self, now: float) -> list[int]:
        return [self.start_of(now) - age * self.step for age in reversed(range(self.slots))]

    def key(self, start: int) -> str:
        return f"{ROLLUP}{self.step}:{start}"


PERIODS = {
    "5m": Period(5, 60),
    "1h": Period(60, 60),
    "24h": Period(1800, 48),
    "7d": Period(14400, 42),
}
FINEST = PERIODS["5m"]


class Histogram(Struct, array_like=True):
    counts: dict[int, int] = {}  # by index in BOUNDS
    sum: float = 0.0
    # The extremes. Release 0.1 did not store them, so the defaults are the widest possible.
    least: float = 0.0
    most: float = BOUNDS[-1]

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def observe(self, seconds: float, weight: int = 1) -> None:
        self._widen(max(seconds, 0.0), max(seconds, 0.0))
        bucket = bisect_left(BOUNDS, seconds)
        self.counts[bucket] = self.counts.get(bucket, 0) + weight
        self.sum += max(seconds, 0) * weight

    def _widen(self, least: float, most: float) -> None:
        if not self.counts or least < self.least:
            self.least = least
        if not self.counts or most > self.most:
            self.most = most

    def add(self, other: "Histogram") -> None:
        if other.counts:
            self._widen(other.least, other.most)
        counts = self.counts
        for bucket, count in other.counts.items():
            counts[bucket] = counts.get(bucket, 0) + count
        self.sum += other.sum

    def up_to(self, seconds: float) -> int:
        """How many took at most `seconds`, which should be one of BOUNDS."""
        last = bisect_left(BOUNDS, seconds)
        return sum(count for bucket, count in self.counts.items() if bucket <= last)

    def quantile(self, share: float) -> float | None:
        wanted = share * self.count
        for bucket, count in sorted(self.counts.items()):
            if wanted <= count:
                low = max(BOUNDS[bucket - 1] if bucket else 0.0, self.least)
                high = min(BOUNDS[bucket], self.most) if bucket < len(BOUNDS) else self.most
                return low + (high - low) * wanted / count
            wanted -= count
        return None


class RunCounts(Struct, array_like=True):
    endings: dict[Ending, int]
    wait: Histogram
    run: Histogram
    gave_up: int = 0  # runs after which the job ended as failed
    retried: int = 0  # runs that spent a try, after which the job had another

    @property
    def runs(self) -> int:
        return sum(self.endings.values())

    @property
    def failures(self) -> int:
        return sum(self.endings.get(ending, 0) for ending in FAILURES)

    def add(self, other: "RunCounts") -> None:
        for ending, count in other.endings.items():
            self.endings[ending] = self.endings.get(ending, 0) + count
        self.wait.add(other.wait)
        self.run.add(other.run)
        self.gave_up += other.gave_up
        self.retried += other.retried


def combined(parts: Iterable[RunCounts] = ()) -> RunCounts:
    result = RunCounts({}, Histogram(), Histogram())
    for counts in parts:
        result.add(counts)
    return result


class Rollup(Struct, array_like=True):
    by_queue: dict[str, dict[str, RunCounts]] = {}  # and then by job name

    def series(self) -> list[tuple[str, str, RunCounts]]:
        return [
            (queue, name, counts)
            for queue, by_name in self.by_queue.items()
            for name, counts in by_name.items()
        ]

    def run_counts(self, queue: str, name: str, most: int = MOST_TOTAL_SERIES) -> RunCounts:
        """One job's counts in one queue. Beyond `most` such pairs, the rest count as OTHER."""
        if name not in self.by_queue.get(queue, ()):
            if sum(map(len, self.by_queue.values())) >= most:
                queue = name = OTHER
            self.by_queue.setdefault(queue, {}).setdefault(name, combined())
        return self.by_queue[queue][name]

    def add(self, other: "Rollup", most: int = MOST_TOTAL_SERIES) -> None:
        for queue, name, counts in other.series():
            self.run_counts(queue, name, most).add(counts)


def count_runs(rollup: Rollup, unit: UnitOfWork) -> None:
    """Count the runs that a decision ended. Counts are exact, but times come from a sample."""
    after = unit.after
    ran = [job for before in unit.before.values() if (job := after[before.id]).runs > before.runs]
    groups = alike(ran, lambda job: (job.queue, job.name, job.attempts[-1].outcome))
    for (queue, name, ending), jobs in groups.items():
        counts = rollup.run_counts(queue, name)
        counts.endings[ending] = counts.endings.get(ending, 0) + len(jobs)
        if ending is not Ending.SUCCEEDED:
            counts.gave_up += sum(job.state is State.FAILED for job in jobs)
        if ending in (Ending.FAILED, Ending.TIMED_OUT):
            counts.retried += sum(job.finished is None for job in jobs)
        _sample_times(counts, jobs, unit.before)


def _sample_times(counts: RunCounts, jobs: Sequence[Record], before: Mapping[str, Record]) -> None:
    stride = -(-len(jobs) // SAMPLES)
    for first in range(0, len(jobs), stride):
        weight = min(stride, len(jobs) - first)
        job = jobs[first + weight // 2]
        run = job.attempts[-1]
        if run.started is not None:
            counts.wait.observe(run.started - before[job.id].due, weight)
            counts.run.observe(run.finished - run.started, weight)


def write(unit: UnitOfWork, writer: str, number: int, by_moment: Mapping[int, Rollup]) -> None:
    """Merge a worker's counts into the store. A repeat with the same `number` changes nothing."""
    last_write_key = f"{ROLLUP}writer:{writer}"
    parts = [(p, p.start_of(at), part) for at, part in by_moment.items() for p in PERIODS.values()]
    unit.load_cells([last_write_key, TOTAL, *(period.key(start) for period, start, _ in parts)])
    if unit.cell(last_write_key, int) == number:
        return
    unit.save_cell(last_write_key, number, unit.now + FORGET_WRITER_AFTER)
    for period, start, part in parts:
        expires = start + period.step * (period.slots + 1)
        _merge(unit, period.key(start), part, MOST_SERIES, expires)
    for part in by_moment.values():
        _merge(unit, TOTAL, part, MOST_TOTAL_SERIES, unit.now + FORGET_TOTAL_AFTER)


def _merge(unit: UnitOfWork, key: str, part: Rollup, most: int, expires: float) -> None:
    stored = unit.cell(key, Rollup) or Rollup()
    stored.add(part, most)
    unit.save_cell(key, stored, expires)


def total(unit: UnitOfWork) -> Rollup:
    """Every run so far. Its counts only rise, so they can be served as counters."""
    return unit.cell(TOTAL, Rollup) or Rollup()


def history(unit: UnitOfWork, period: Period, now: float | None = None) -> list[Rollup]:
    """One roll-up for each slot, oldest first. The last is still filling."""
    keys = [period.key(start) for start in period.starts(now or unit.now)]
    unit.load_cells(keys)
    return [unit.cell(key, Rollup) or Rollup() for key in keys]
