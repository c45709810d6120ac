"""The faults. Each is real, and is written down with whom it hit and for how long."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic

import psutil

from jobkeel.errors import StoreError
from jobkeel.model.cells import cell_value
from jobkeel.policy.workers import WORKER, WorkerRecord
from tests.chaos import journal
from tests.chaos.terms import LEASE, Fault
from tests.support.mishaps import freeze, write_lock_of

NOTICED_WITHIN = 3.0
GIVEN_UP_WITHIN = 10.0  # a store's deadline for a connection that has gone silent
WEIGHTS = {
    "kill-child": 24,
    "kill-producer": 12,
    "kill-supervisor": 10,
    "term": 8,
    "freeze": 6,
    "cut": 20,
    "cut-producer": 10,
    "silence": 4,
    "partition": 30,
    "lock-store": 2,
    "restart-store": 1.5,
    "kill-store": 2.5,
    "kill-broker": 1.5,
    "failover": 6,
    "lagging-failover": 12,
}


class Injector:
    def __init__(self, cluster, seed, only):
        self._cluster = cluster
        self._random = random.Random(seed)
        has_proxies = bool(cluster.workers[0].proxies)
        has_sentinels = cluster.backend.name == "sentinel"
        has_one_server = cluster.server and not has_sentinels
        possible = {
            "cut": has_proxies,
            "silence": has_proxies,
            "partition": cluster.workers[0].host,
            "lock-store": not cluster.server,
            **dict.fromkeys(("cut-producer", "restart-store", "kill-store"), has_one_server),
            **dict.fromkeys(("failover", "lagging-failover"), has_sentinels),
            "kill-broker": cluster.broker,
        }
        self._kinds = [k for k in WEIGHTS if possible.get(k, True) and (only is None or k in only)]
        # Every kind comes once, so that a short run lacks none.
        self._first = self._random.sample(self._kinds, len(self._kinds))
        self._threads = ThreadPoolExecutor(16)
        self._injections = []
        self._store, self._broker = threading.Lock(), threading.Lock()
        self._file_lock = threading.Lock()  # a process's threads share its hold on SQLite's lock
        self._absences = threading.Semaphore(len(cluster.workers) // 2)  # others must rescue
        self._outages = []  # under way, or waiting for their turn
        self.faults = []
        self.problems = []
        self.undone_jobs = 0  # jobs whose confirmed changes the server itself lost

    def inject(self):
        """Begin the next fault. It may overlap those before it."""
        if not self._kinds:
            return
        drawn = self._random.choices(self._kinds, [WEIGHTS[kind] for kind in self._kinds])[0]
        kind = self._first.pop() if self._first else drawn
        if kind in self._outages:
            return
        act = getattr(self, "_" + kind.replace("-", "_"))
        self._injections.append(self._threads.submit(act, random.Random(self._random.random())))

    def is_excused(self, violation):
        """Whether it follows from writes that the server itself lost."""
        return False

    def finish(self):
        """Wait until all that was broken is mended."""
        self._threads.shutdown()
        for injection in self._injections:
            injection.result()

    @contextmanager
    def _victim(self, seats, chance):
        """A seat that no other fault has, or None."""
        free = (s for s in chance.sample(seats, len(seats)) if s.busy.acquire(blocking=False))
        seat = next(free, None)
        try:
            yield seat
        finally:
            if seat:
                seat.busy.release()

    @contextmanager
    def _fault(self, kind, process=None, *, lingers=None, is_outage=False):
        fault = Fault(kind, monotonic(), process and process.pid, is_outage=is_outage)
        self.faults.append(fault)
        yield
        if lingers is not None:
            fault.until = monotonic() + lingers

    def _record_of(self, process):
        with suppress(StoreError):
            for cell in self._cluster.app.connection().store.scan_cells(WORKER, 1000):
                if (worker := cell_value(cell, WorkerRecord)).pid == process.pid:
                    return worker
        return None

    def start_worker(self, seat):
        """Start one, and wait until it is at work. One that meets an outage first may exit."""
        for _ in range(60):
            seat.fill()
            while seat.process.poll() is None:
                if self._record_of(seat.process) and seat.process.children():
                    return
                time.sleep(0.1)
            time.sleep(0.5)
        raise RuntimeError(f"No worker would start: {seat.process.output}")

    def stop(self, seat):
        """The stop at the end of the run, which may interrupt a job like any other."""
        with self._fault("term", seat.process):
            seat.process.terminate()

    def note_if_dead(self, seat):
        if seat.process.poll() is not None:
            self.problems.append(f"{seat.process.log.stem} exited unasked: {seat.process.output}")

    def _kill_child(self, chance):
        with self._victim(self._cluster.workers, chance) as seat, suppress(psutil.NoSuchProcess):
            if seat and (children := seat.process.children()):
                with self._fault("kill-child", seat.process, lingers=NOTICED_WITHIN):
                    chance.choice(children).kill()

    def _kill_producer(self, chance):
        with self._victim(self._cluster.producers, chance) as seat:
            if seat:
                self.note_if_dead(seat)
                with self._fault("kill-producer"):
                    seat.process.crash()
                seat.fill()
                time.sleep(1)  # so that it gets to produce

    def _end_worker(self, chance, kind, number):
        with self._victim(self._cluster.workers, chance) as seat:
            if seat:
                self.note_if_dead(seat)
                with self._fault(kind, seat.process):
                    seat.process.send_signal(number)
                    seat.process.wait(60)
                self.start_worker(seat)

    def _kill_supervisor(self, chance):
        self._end_worker(chance, "kill-supervisor", signal.SIGKILL)

    def _term(self, chance):
        self._end_worker(chance, "term", signal.SIGTERM)

    @contextmanager
    def _past_its_lease(self, chance):
        """A worker that is in the middle of a job, and a wait until another has that job."""
        if not self._absences.acquire(blocking=False):
            yield None, None
            return
        with self._victim(self._cluster.workers, chance) as seat:
            folder = self._cluster.folder
            run = seat and _poll(lambda: journal.run_with_time_left(folder, seat.process.pid))

            def outlast():
                time.sleep(LEASE)
                _poll(lambda: journal.has_run_again(folder, *run))

            yield run and seat, outlast
        self._absences.release()

    def _freeze(self, chance):
        with self._past_its_lease(chance) as (seat, outlast):
            if seat:
                with self._fault("freeze", seat.process, lingers=NOTICED_WITHIN):
                    with self._file_lock:
                        freeze(seat.process, *self._cluster.backends)
                    outlast()
                    seat.process.send_signal(signal.SIGCONT)

    def _cut(self, chance):
        with self._victim(self._cluster.workers, chance) as seat:
            if seat:
                outage = chance.choice(seat.proxies).outage()
                with self._fault("cut", seat.process, lingers=NOTICED_WITHIN), outage:
                    time.sleep(chance.choice([0, 0, 0, 0.1, 0.1, 0.5, 0.5, LEASE + 1]))

    def _cut_producer(self, chance):
        with self._fault("cut-producer"):
            chance.choice(chance.choice(self._cluster.producers).proxies).cut()

    def _silence(self, chance):
        with self._victim(self._cluster.workers, chance) as seat:
            if seat:
                with self._fault("silence", seat.process, lingers=GIVEN_UP_WITHIN):
                    chance.choice(seat.proxies).silence()

    def _partition(self, chance):
        with self._past_its_lease(chance) as (seat, outlast):
            if seat:
                partition = seat.host.partitioned()
                with self._fault("partition", seat.process, lingers=GIVEN_UP_WITHIN), partition:
                    outlast()

    @contextmanager
    def _outage(self, kind):
        self._outages.append(kind)
        with self._store, self._fault(kind, lingers=NOTICED_WITHIN, is_outage=True):
            yield
        self._outages.remove(kind)

    def _lock_store(self, chance):
        with self._file_lock, self._outage("lock-store"), write_lock_of(self._cluster.backend):
            time.sleep(chance.uniform(0.2, LEASE + 1))

    def _restart_store(self, chance):
        with self._outage("restart-store"):
            self._cluster.server.stop()
            self._cluster.server.start()

    def _kill_store(self, chance):
        with self._outage("kill-store"):
            self._cluster.server.kill()
            time.sleep(chance.choice([0, 0, 0, LEASE]))
            self._cluster.server.start()

    def _kill_broker(self, chance):
        if self._broker.acquire(blocking=False):
            with self._fault("kill-broker"):
                self._cluster.broker.kill()
                self._cluster.broker.start()
            self._broker.release()


def _poll(look):
    """Another fault may keep it from happening, so this gives up without a word."""
    deadline = monotonic() + 2 * LEASE
    while not (found := look()) and monotonic() < deadline:
        time.sleep(0.05)
    return found
