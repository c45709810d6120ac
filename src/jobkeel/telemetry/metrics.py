"""Prometheus metrics of the whole system. They come from the stores, so any process serves them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from time import monotonic
from typing import TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from jobkeel.app.application import App
from jobkeel.client.backlog import worker_counter
from jobkeel.model.records import Ending, State
from jobkeel.policy.rollups import MOST_TOTAL_SERIES, OTHER, Histogram, Rollup, RunCounts, combined
from jobkeel.telemetry.readings import PATIENCE, Reader, Reading, answers, read
from jobkeel.transactions import outbox

T = TypeVar("T")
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
        self._probes = {name: Reader(partial(answers, app, name)) for name in app.targets}
        self._readers = {name: Reader(partial(read, app, name)) for name in app.targets}
        self._outbox = Reader(partial(outbox.lag, app))

    def collect(self) -> Iterator[Metric]:
        deadline = monotonic() + PATIENCE
        self._outbox.start()
        answered = _results(self._probes, deadline)
        up: Samples = {
            (name,): bool(answer)
            for name, answer in answered.items()
            if not self._probes[name].is_broken
        }
        yield gauge("jobkeel_store_up", "Whether the store answers.", "connection", up)
        # A sum that left out one store would look like jobs done and counters reset.
        if all(answered.values()) and all((by_name := _results(self._readers, deadline)).values()):
            readings = list({each.address: each for each in by_name.values() if each}.values())
            yield from _queue_metrics(self._app, readings)
            yield from _worker_metrics(readings)
            yield from run_metrics("jobkeel", self._app, [reading.runs for reading in readings])
            yield _outbox_lag(readings, self._outbox.result(deadline))


def _results(readers: Mapping[str, Reader[T]], deadline: float) -> dict[str, T | None]:
    for reader in readers.values():
        reader.start()
    return {name: reader.result(deadline) for name, reader in readers.items()}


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
    stored = sorted({queue for reading in readings for queue, _ in reading.counts})
    queues = list(dict.fromkeys([*(queue for queue, _ in _declared(app)), *stored]))
    labels = {queue: [queue] for queue in queues[:MOST_QUEUES]}
    if rest := queues[MOST_QUEUES:]:
        labels.setdefault(OTHER, []).extend(rest)
    return labels


def _queue_metrics(app: App, readings: list[Reading]) -> Iterator[Metric]:
    labels, workers_of = _queue_labels(app, readings), _workers_by_queue(readings)
    label_of = {queue: label for label, queues in labels.items() for queue in queues}
    jobs: Counter[tuple[str, ...]] = Counter({(q, s.value): 0 for q in labels for s in State})
    with_work = set()
    for reading in readings:
        for (queue, state), count in reading.counts.items():
            jobs[label_of[queue], state.value] += count
            if state in (State.READY, State.RUNNING):
                with_work.add(queue)
    oldest: dict[tuple[str, ...], float] = {}
    serving: dict[tuple[str, ...], float] = {}
    paused: dict[tuple[str, ...], float] = {}
    for label, queues in labels.items():
        oldest[label,] = max(r.oldest_ready.get(queue, 0) for r in readings for queue in queues)
        # Of the queues that share a label, one that has no work needs no worker.
        serving[label,] = min(map(workers_of, with_work.intersection(queues) or queues))
        paused[label,] = all(any(r.control.is_paused(q) for r in readings) for q in queues)
    yield gauge("jobkeel_jobs", "Stored jobs.", "queue state", jobs)
    meaning = "How long the oldest ready job has waited."
    yield gauge("jobkeel_oldest_ready_job_age_seconds", meaning, "queue", oldest)
    yield gauge("jobkeel_queue_workers", "Live workers that serve the queue.", "queue", serving)
    yield gauge("jobkeel_queue_paused", "Whether the queue is paused.", "queue", paused)


def _workers_by_queue(readings: list[Reading]) -> Callable[[str], int]:
    """A worker on one connection does nothing for the queue's jobs on another."""
    stores = [({queue for queue, _ in r.counts}, worker_counter(r.workers)) for r in readings]

    def workers_of(queue: str) -> int:
        holding = [serving(queue) for queues, serving in stores if queue in queues]
        return min(holding) if holding else max(serving(queue) for _, serving in stores)

    return workers_of


def _worker_metrics(readings: list[Reading]) -> Iterator[Metric]:
    leases = [worker for reading in readings for worker in reading.workers]
    workers = {worker.id: worker for worker in leases}.values()
    yield gauge("jobkeel_workers", "Workers whose leases are live.", "", {(): len(workers)})
    yield slots("jobkeel", sum(w.slots for w in workers), sum(w.running for w in workers))
    # By worker, as a sum would fall when one leaves, which Prometheus takes for a reset.
    by_worker: Counter[tuple[str, ...]] = Counter()
    for lease in leases:
        by_worker[lease.id,] += lease.conflicts
    yield conflicts("jobkeel", "worker", by_worker)
    yield unwritten("jobkeel", (lease.unwritten_for for lease in leases))


def conflicts(prefix: str, labels: str, samples: Samples) -> Metric:
    meaning = "Writes that were decided again, because another came first."
    return _counter(f"{prefix}_conflicts", meaning, labels, samples)


def unwritten(prefix: str, ages: Iterable[float]) -> Metric:
    meaning = "How long ago the oldest run ended whose outcome is not stored yet."
    name = f"{prefix}_oldest_unwritten_outcome_age_seconds"
    return gauge(name, meaning, "", {(): max([0.0, *ages])})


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
    by_job: dict[tuple[str, str], RunCounts] = {}
    for part in parts:
        for queue, name, counts in part.series():
            by_job.setdefault((queue, name), combined()).add(counts)
    for series in _declared(app):
        if len(by_job) < MOST_TOTAL_SERIES:
            by_job.setdefault(series, combined())
    waits: dict[tuple[str, ...], Histogram] = {}
    for (queue, _), counts in by_job.items():
        waits.setdefault((queue,), Histogram()).add(counts.wait)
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
    yield _histogram(f"{prefix}_wait_seconds", "From being ready to starting.", "queue", waits)
    runs: dict[tuple[str, ...], Histogram] = {key: counts.run for key, counts in by_job.items()}
    yield _histogram(f"{prefix}_run_seconds", "From starting to ending.", "queue name", runs)
