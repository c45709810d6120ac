"""Counting this worker's runs, and merging the counts into the store every few seconds."""

import threading
from collections import defaultdict
from functools import partial

from jobkeel.policy import rollups
from jobkeel.policy.rollups import Rollup
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.link import Link

WRITE_INTERVAL = 3.0


class Recorder:
    def __init__(self, link: Link) -> None:
        self._link = link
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
            is_last = self._link.closing.wait(WRITE_INTERVAL)
            with self._link.surviving("roll-up"):
                self.flush()

    def flush(self) -> None:
        self._write()  # what an earlier try left goes again unchanged, under the same number
        with self._lock:
            counted, self._counting = self._counting, defaultdict(Rollup)
        self._unwritten = {moment: part for moment, part in counted.items() if part.tallies}
        self._number += 1
        self._write()

    def _write(self) -> None:
        if self._unwritten:
            writer = self._link.desk.worker_id
            self._link.connection.transact(
                partial(
                    rollups.write, writer=writer, number=self._number, by_moment=self._unwritten
                )
            )
            self._unwritten = {}


def attach(link: Link) -> None:
    recorder = Recorder(link)
    link.connection.observers.append(recorder.observe)
    link.start("rollups", recorder.serve)
