"""A worker's metrics endpoint: the whole system's metrics, and its own under other names."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server

from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.policy.rollups import Rollup, count_runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.telemetry.metrics import (
    Samples,
    SystemCollector,
    conflicts,
    gauge,
    run_metrics,
    slots,
    unwritten,
)
from jobkeel.worker.shared.worker_state import WorkerState

PREFIX = "jobkeel_worker"


class WorkerCollector:
    """What this worker knows by itself, and so can tell while a store is out."""

    def __init__(self, worker: WorkerState) -> None:
        self._worker = worker
        self._states = {state.connection.name: state for state in worker.connections}
        by_address = {state.connection.address: state for state in worker.connections}
        for name in worker.app.targets:  # several names may stand for one store
            with suppress(JobkeelError):  # a connection that cannot be opened is not served
                if state := by_address.get(worker.app.connection(name).address):
                    self._states[name] = state
        self._runs = Rollup()
        self._counting = threading.Lock()

    def observe(self, unit: UnitOfWork) -> None:
        with self._counting:
            count_runs(self._runs, unit)

    def collect(self) -> Iterator[Metric]:
        worker, capacity, now = self._worker, self._worker.capacity(), monotonic()
        leased: Samples = {(name,): s.lease.until > now for name, s in self._states.items()}
        yield gauge(f"{PREFIX}_lease_held", "Whether its lease is live.", "connection", leased)
        processes: Samples = {(): capacity.processes}
        yield gauge(f"{PREFIX}_processes", "Children that can run jobs.", "", processes)
        yield slots(PREFIX, capacity.slots, capacity.running)
        total = sum(state.connection.conflicts.total for state in worker.connections)
        yield conflicts(PREFIX, "", {(): total})
        yield unwritten(PREFIX, (state.unwritten_for() for state in worker.connections))
        runs = Rollup()
        with self._counting:
            runs.add(self._runs)
        yield from run_metrics(PREFIX, worker.app, [runs])


def serve_metrics(worker: WorkerState, host: str, port: int) -> None:
    own, registry = WorkerCollector(worker), CollectorRegistry()
    registry.register(SystemCollector(worker.app))
    registry.register(own)
    ProcessCollector(registry=registry)
    try:
        start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(
            f"Cannot serve metrics on {host}:{port}: {getattr(error, 'strerror', error)}. Give "
            "each worker on a host its own --metrics-port, and check --metrics-host."
        ) from None
    for state in worker.connections:
        state.connection.extensions.append(AfterCommit(own.observe))
