"""Counting this worker's runs, and merging the counts into the store every few seconds."""

import threading
from collections import defaultdict
from functools import partial

from jobkeel.engine.extension import AfterCommit
from jobkeel.policy import rollups
from jobkeel.policy.rollups import Rollup
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.threads import Services

WRITE_INTERVAL = 3.0


class Recorder:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = threading.Lock()
        self._counting: defaultdict[int, Rollup] = defaultdict(Rollup)
        self._unwritten: dict[int, Rollup] = {}
        self._number = 0

    def observe(self, unit: UnitOfWork) -> None:
        if unit.before:
            with self._lock:
                rollups.count_runs(self._counting[rollups.FINEST.start_of(unit.now)], unit)

    def serve(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._services.closing.wait(WRITE_INTERVAL)
            with self._services.surviving("roll-up"):
                self.flush()

    def flush(self) -> None:
        self._write()  # a failed write is repeated under its number, so it counts only once
        with self._lock:
            counted, self._counting = self._counting, defaultdict(Rollup)
        self._unwritten = {moment: part for moment, part in counted.items() if part.by_queue}
        self._number += 1
        self._write()

    def _write(self) -> None:
        if self._unwritten:
            writer, number = self._services.worker.worker_id, self._number
            write = partial(rollups.write, writer=writer, number=number, by_moment=self._unwritten)
            self._services.connection.transact(write)
            self._unwritten = {}


def attach(services: Services) -> None:
    recorder = Recorder(services)
    services.connection.extensions.append(AfterCommit(recorder.observe))
    services.start("rollups", recorder.serve)
