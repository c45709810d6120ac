"""What an App's stores say at one moment, read without letting an outage hold up a scrape."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from jobkeel.app.application import App
from jobkeel.client.backlog import longest_waits
from jobkeel.client.operations import live_workers
from jobkeel.errors import JobkeelError
from jobkeel.model.records import State
from jobkeel.policy import operations, rollups
from jobkeel.policy.workers import WorkerRecord

T = TypeVar("T")
log = logging.getLogger("jobkeel")
PATIENCE = 4.0  # Prometheus gives up on a scrape after ten seconds
STILL_USEFUL = 30.0


@dataclass
class Reading:
    address: object  # of its store
    counts: dict[tuple[str, State], int]
    oldest_ready: dict[str, float]  # seconds, by queue
    workers: list[WorkerRecord]
    control: operations.Control
    runs: rollups.Rollup
    broker_lag: float


def answers(app: App, name: str) -> bool:
    """One small read, which takes a healthy store no longer however much it holds."""
    connection = app.connection(name)
    connection.read(lambda _: operations.control(connection.unit_of_work()))
    return True


def read(app: App, name: str) -> Reading:
    connection = app.connection(name)
    unit = connection.unit_of_work()
    return Reading(
        address=connection.address,
        counts=connection.read(lambda store: store.counts()),
        oldest_ready=longest_waits(connection),
        workers=live_workers(connection),
        control=operations.control(unit),
        runs=rollups.total(unit),
        broker_lag=max(extension.lag() for extension in connection.extensions),
    )


class Reader(Generic[T]):
    """Reads in a thread. Scrapes that overlap share one read."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self.is_broken = False  # the last read failed in a way that says nothing about the store
        self._starting = threading.Lock()
        self._thread = threading.Thread()
        self._latest: tuple[float, T | None] = (0.0, None)

    def start(self) -> None:
        with self._starting:
            if not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._read, name="jobkeel-metrics", daemon=True
                )
                self._thread.start()

    def result(self, deadline: float) -> T | None:
        """None if the read failed. One that is only slow gives its previous result."""
        with self._starting:
            thread = self._thread
        thread.join(max(0, deadline - monotonic()))
        taken, reading = self._latest
        return reading if monotonic() - taken < STILL_USEFUL else None

    def _read(self) -> None:
        reading, is_broken = None, False
        try:
            reading = self._look()
        except JobkeelError as error:
            log.warning("Cannot read the metrics: %s", error)
        except BaseException:
            is_broken = True
            log.exception("Reading the metrics failed")
        finally:
            self.is_broken = is_broken
            self._latest = (monotonic(), reading)
