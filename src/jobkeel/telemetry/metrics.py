"""Prometheus metrics of the whole system. They come from the stores, so any process serves them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from time import monotonic

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from jobkeel.app.application import App
from jobkeel.model.records import Ending, State
from jobkeel.policy.rollups import OTHER, Histogram, Rollup, combined
from jobkeel.telemetry.readings import PATIENCE, Reader, Reading, read
from jobkeel.transactions import outbox

MOST_QUEUES = 100
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 3500)
Samples = Mapping[tuple[str, ...], float]


def render(app: App) -> tuple[bytes, str]:
    """The answer to a scrape, and its content type. It blocks for a few seconds at most."""
    return generate_latest(_registry(app)), CONTENT_TYPE_LATEST


@cache
def _registry(app: App) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(SystemCollector(app))
    return registry


class SystemCollector:
    def __init__(self, app: App) -> None:
        self._app = app
        self._readers = {name: Reader(partial(read, app, name)) for name in app.targets}
        self._outbox = Reader(partial(outbox.lag, app))

    def collect(self) -> Iterator[Metric]:
        deadline = monotonic() + PATIENCE
        self._outbox.start()
        for reader in self._readers.values():
            reader.start()
        by_name = {name: reader.result(deadline) for name, reader in self._readers.items()}
        up: Samples = {
            (name,): reading is not None
            for name, reading in by_name.items()
            if not self._readers[name].is_broken
        }
        yield gauge("jobkeel_store_up", "Whether the store answers.", "connection", up)
        readings = list({each.address: each for each in by_name.values() if each}.values())
        # A sum that left out one store would look like jobs done and counters reset.
        if all(by_name.values()):
            yield from _queue_metrics(self._app, readings)
            yield from _worker_metrics(readings)
            yield from run_metrics("jobkeel", self._app, [reading.runs for reading in readings])
            yield _outbox_lag(readings, self._outbox.result(deadline))


def gauge(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels.split())
    for values, value in samples.items():
        family.add_metric(values, value)
    return family


def _counter(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=labels.split())
    for values, value in samples.items():
        family.add_metric(values, value)
    return family


def _histogram(
    name: str, meaning: str, labels: str, samples: Mapping[tuple[str, ...], Histogram]
) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=labels.split())
    for values, histogram in samples.items():
        buckets = [(str(float(bound)), histogram.up_to(bound)) for bound in BUCKETS]
        family.add_metric(values, [*buckets, ("+Inf", histogram.count)], histogram.sum)
    return family


def _declared(app: App) -> list[tuple[str, str]]:
    """Each job's usual queue and its name. Their series start at zero, so no rise is missed."""
    return [(job.template[0].queue, job.name) for job in app.registry]


def _queue_labels(app: App, readings: list[Reading]) -> dict[str, list[str]]:
    """The queues behind each label. Those that the code names come first; the last share one."""
    stored = sorted(queue for reading in readings for queue, _ in reading.counts)
    queues = list(dict.fromkeys([*(queue for queue, _ in _declared(app)), *stored]))
    labels = {queue: [queue] for queue in queues[:MOST_QUEUES]}
    if rest := queues[MOST_QUEUES:]:
        labels.setdefault(OTHER, []).extend(rest)
    return labels


def _queue_metrics(app: App, readings: list[Reading]) -> Iterator[Metric]:
    counts = sum((Counter(reading.counts) for reading in readings), Counter[tuple[str, State]]())
    jobs: dict[tuple[str, ...], float] = {}
    oldest: dict[tuple[str, ...], float] = {}
    serving: dict[tuple[str, ...], float] = {}
    paused: dict[tuple[str, ...], float] = {}
    for label, queues in _queue_labels(app, readings).items():
        for state in State:
            jobs[label, state.value] = sum(counts[queue, state] for queue in queues)
        oldest[label,] = max(r.oldest_ready.get(queue, 0) for r in readings for queue in queues)
        serving[label,] = min(_serving(queue, readings) for queue in queues)
        paused[label,] = all(any(r.control.is_paused(q) for r in readings) for q in queues)
    yield gauge("jobkeel_jobs", "Stored jobs.", "queue state", jobs)
    meaning = "How long the oldest ready job has waited."
    yield gauge("jobkeel_oldest_ready_job_age_seconds", meaning, "queue", oldest)
    yield gauge("jobkeel_queue_workers", "Live workers that serve the queue.", "queue", serving)
    yield gauge("jobkeel_queue_paused", "Whether the queue is paused.", "queue", paused)


def _serving(queue: str, readings: list[Reading]) -> int:
    """A worker on one connection does nothing for the queue's jobs on another."""
    holding = [r for r in readings if any((queue, state) in r.counts for state in State)]
    numbers = [
        sum(worker.serves(queue) for worker in reading.workers) for reading in holding or readings
    ]
    return min(numbers) if holding else max(numbers)


def _worker_metrics(readings: list[Reading]) -> Iterator[Metric]:
    workers = {worker.id: worker for reading in readings for worker in reading.workers}.values()
    yield gauge("jobkeel_workers", "Workers whose leases are live.", "", {(): len(workers)})
    yield slots("jobkeel", sum(w.slots for w in workers), sum(w.running for w in workers))


def slots(prefix: str, total: int, busy: int) -> Metric:
    samples: Samples = {("busy",): busy, ("free",): max(0, total - busy)}
    return gauge(f"{prefix}_slots", "Places for a running job.", "state", samples)


def _outbox_lag(readings: list[Reading], application: float | None) -> Metric:
    lags: dict[tuple[str, ...], float] = {("broker",): max(r.broker_lag for r in readings)}
    if application is not None:
        lags["application",] = application
    meaning = "How long the oldest entry has waited to be relayed."
    return gauge("jobkeel_outbox_lag_seconds", meaning, "outbox", lags)


def run_metrics(prefix: str, app: App, parts: Iterable[Rollup]) -> Iterator[Metric]:
    """Counters and histograms of the runs that have ended."""
    by_job = {series: combined() for series in _declared(app)}
    queues = {(queue,): Histogram() for queue, _ in by_job}
    for part in parts:
        for queue, name, counts in part.series():
            by_job.setdefault((queue, name), combined()).add(counts)
            queues.setdefault((queue,), Histogram()).add(counts.wait)
    outcomes: Samples = {
        (*series, ending.value): counts.endings.get(ending, 0)
        for series, counts in by_job.items()
        for ending in Ending
        if ending is not Ending.RETURNED
    }
    yield _counter(f"{prefix}_runs", "Runs, by how they ended.", "queue name outcome", outcomes)
    retries: Samples = {series: counts.retried for series, counts in by_job.items()}
    yield _counter(f"{prefix}_retries", "Failures with another try to come.", "queue name", retries)
    dead: Samples = {series: counts.gave_up for series, counts in by_job.items()}
    yield _counter(f"{prefix}_dead_letters", "Jobs that ended as failed.", "queue name", dead)
    rescues: Samples = {
        series: outcomes[*series, Ending.CRASHED] + outcomes[*series, Ending.LOST]
        for series in by_job
    }
    yield _counter(f"{prefix}_rescues", "Runs whose process died.", "queue name", rescues)
    waits: dict[tuple[str, ...], Histogram] = dict(queues.items())
    yield _histogram(f"{prefix}_wait_seconds", "From being ready to starting.", "queue", waits)
    runs: dict[tuple[str, ...], Histogram] = {key: counts.run for key, counts in by_job.items()}
    yield _histogram(f"{prefix}_run_seconds", "From starting to ending.", "queue name", runs)
