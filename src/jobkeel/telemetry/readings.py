"""What an App's stores say at one moment, read without letting an outage hold up a scrape."""

import logging
import threading
from dataclasses import dataclass, field
from time import monotonic

from jobkeel.app.application import App
from jobkeel.connection import Connection
from jobkeel.errors import JobkeelError
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.model.records import State
from jobkeel.policy import leases, operations, rollups
from jobkeel.policy.consequences import EVERY
from jobkeel.policy.ledger import cell_value

log = logging.getLogger("jobkeel")
PATIENCE = 4.0  # Prometheus gives up on a scrape after ten seconds
STILL_USEFUL = 30.0


@dataclass
class Reading:
    counts: dict[tuple[str, State], int]
    oldest_ready: dict[str, float]  # seconds, by queue
    workers: list[leases.WorkerRecord]
    control: operations.Control
    runs: rollups.Rollup
    outbox_lag: dict[str, float] = field(default_factory=dict)


def read(app: App, connection: Connection) -> Reading:
    store, ledger = connection.store, connection.ledger()
    oldest: dict[str, float] = {}
    for head in connection.read(lambda store: store.heads(1)):
        queue = parse_ready_lane(head.lane).queue
        for job in store.lane(head.lane, 1):
            oldest[queue] = max(oldest.get(queue, 0.0), ledger.now - job.due)
    cells = store.scan_cells(leases.WORKER, EVERY)
    workers = [cell_value(cell, leases.WorkerRecord) for cell in cells]
    return Reading(
        counts=store.counts(),
        oldest_ready=oldest,
        workers=[worker for worker in workers if not worker.lost and worker.expires > ledger.now],
        control=operations.control(ledger),
        runs=rollups.total(ledger),
    )


class Reader:
    """Reads one connection in a thread. Scrapes that overlap share one read."""

    def __init__(self, app: App, name: str) -> None:
        self._app = app
        self._name = name
        self._starting = threading.Lock()
        self._thread = threading.Thread()
        self._latest: tuple[float, Reading | None] = (0.0, None)

    def start(self) -> None:
        with self._starting:
            if not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._read, name="jobkeel-metrics", daemon=True
                )
                self._thread.start()

    def result(self, deadline: float) -> Reading | None:
        """None if the store does not answer. One that is only slow gives its previous reading."""
        with self._starting:
            thread = self._thread
        thread.join(max(0, deadline - monotonic()))
        taken, reading = self._latest
        return reading if monotonic() - taken < STILL_USEFUL else None

    def _read(self) -> None:
        reading = None
        try:
            reading = read(self._app, self._app.connection(self._name))
        except JobkeelError as error:
            log.warning("Cannot read the metrics: %s", error)
        finally:
            self._latest = (monotonic(), reading)
