"""What the supervisor's threads share, under one lock: the pools and the jobs in hand."""

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.model.lanes import PRIME_SUSPECT, SUSPECT, ReadyLane, parse_ready_lane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.worker.background import BackgroundQueue
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.protocol import Mode, Setup
from jobkeel.worker.shared.child import Child
from jobkeel.worker.shared.choice import QueueOrder
from jobkeel.worker.shared.claims import QUICK, START_WITHIN, ClaimedJob, JobStats
from jobkeel.worker.shared.left_jobs import LeftJobs
from jobkeel.worker.shared.listeners import ListenerThreads
from jobkeel.worker.shared.pool import Pool

if TYPE_CHECKING:
    from jobkeel.worker.services.threads import Services

log = logging.getLogger("jobkeel")
LAST_EVENTS = 2.0  # how long a worker that ends waits for its listeners
_RETURNED = Ending.RETURNED  # before Python 3.12, looking up a member is slow


class Served(NamedTuple):
    """How this worker runs the jobs of one lane."""

    queue: str
    pool: Pool
    stats: JobStats
    isolation: str

    @property
    def quick(self) -> bool:
        return not self.isolation and self.stats.mean_run_time < QUICK


class WorkerState:
    def __init__(self, app: App, options: WorkerOptions) -> None:
        self.app = app
        self.options = options
        self.worker_id = f"{socket.gethostname()[:60]}-{os.getpid()}-{os.urandom(3).hex()}"
        self.lock = threading.Lock()
        self.log = BackgroundQueue("log")
        self._listeners = ListenerThreads(app.listeners)
        self._left = LeftJobs(self.log)
        self.order = QueueOrder(options.queues, options.weights)
        self.links: list[Services] = []
        self.stop_reason: str | None = None
        self.allowance = options.max_jobs or sys.maxsize  # how many more jobs it may take
        self.completed = 0
        self.prime_suspect: ClaimedJob | None = None
        self._isolating = False  # the prime suspect is to have the worker to itself
        self._set_aside: ClaimedJob | None = None  # that job, while others still run
        self.sleeping = False  # the main thread is in a long wait
        self.alarm, self._alarm_button = system.pipe(blocking_read=False, blocking_write=False)
        self._stats: dict[str, JobStats] = {}
        self._make_pools()

    def _make_pools(self) -> None:
        """Sync and async jobs never share a process, so each has a pool that it cannot starve."""
        registry, options = self.app.registry, self.options
        own = [job for job in registry if job.name not in registry.built_in]
        has_async = any(job.is_async for job in own)
        has_sync = not has_async or not all(job.is_async for job in own)
        mode: Mode = "solo" if options.threads == 1 else "threads"
        self._sync = self._pool(mode, options.threads, options.processes if has_sync else 0)
        self._async = self._pool("async", options.async_slots, int(has_async))
        self._alone = self._sync if mode == "solo" else self._pool("solo", 1, 0)
        self.pools = list(dict.fromkeys([self._sync, self._alone]))
        self.pools += [self._async] if has_async else []

    def _pool(self, mode: Mode, slots: int, least: int) -> Pool:
        options = self.options
        setup = Setup(
            options.target,
            sys.path,
            mode,
            slots,
            options.max_memory,
            options.quiet,
            options.log_format,
        )
        return Pool(
            setup, self.done, least=least, usual=options.processes, most=options.most_processes
        )

    def divert_app_code(self) -> None:
        """From now on, listeners and log handlers run in threads that no job depends on."""
        self.app.listeners.deliver = self._listeners.deliver
        if self._divert_record not in log.filters:
            log.filters = [self._divert_record, *log.filters]  # before the app's own filters

    def stop_diverting(self) -> None:
        self._listeners.catch_up(LAST_EVENTS)
        log.filters = [each for each in log.filters if each != self._divert_record]

    def _divert_record(self, record: logging.LogRecord) -> bool:
        if threading.current_thread() is self.log.thread:
            return True
        self.log.send(log.handle, record)
        return False

    def served(self, lane: str) -> Served | None:
        parsed = parse_ready_lane(lane)
        if not self.order.serves(parsed.queue):
            return None
        if (job := self.app.registry.able_to_run(parsed)) is None:
            self._tell_why_left(parsed)
            return None
        if job.name not in self._stats:
            self._stats[job.name] = JobStats(job, self.options.defaults)
        is_suspect = parsed.isolation in (SUSPECT, PRIME_SUSPECT)
        pool = self._alone if is_suspect else self._async if job.is_async else self._sync
        return Served(parsed.queue, pool, self._stats[job.name], parsed.isolation)

    def _tell_why_left(self, lane: ReadyLane) -> None:
        if (job := self.app.registry.get(lane.name)) is None:
            self._left.tell(lane.name)
            return
        for parameter in sorted(lane.parameters):
            if not job.accepts({parameter}):
                self._left.tell(lane.name, parameter)

    def children(self) -> Iterator[Child]:
        return (child for pool in self.pools for child in pool.children)

    def done(self, job: ClaimedJob, outcome: Outcome) -> None:
        """A job has left the pools. Its outcome waits for its services to write it."""
        job.outcome = outcome
        job.services.finished.append(job)
        if outcome.ending is _RETURNED:
            self.allowance += 1
            for field in outcome.unknown_fields:  # not every field can be named in a lane
                self._left.tell(job.record.name, field)
        else:
            self.completed += 1
        if job is self.prime_suspect:
            self.prime_suspect, self._isolating = None, False

    @property
    def may_take(self) -> int:
        return 0 if self._isolating else self.allowance

    def isolate(self, job: ClaimedJob) -> None:
        self._isolating, self._set_aside = True, job

    def start_isolated(self, now: float) -> None:
        """Pass on the job that was set aside, once it is the only one or the worker stops."""
        if (job := self._set_aside) is None:
            return
        if (
            self.stop_reason
            or sum(len(services.held) + services.claiming for services in self.links) == 1
        ):
            self._set_aside, job.start_by = None, now + START_WITHIN
            self._alone.backlog.append(job)

    def request_stop(self, reason: str) -> None:
        """Take no more jobs, and exit once those that run have ended. Any thread may call it."""
        self.stop_reason = self.stop_reason or reason
        self.wake()

    def wake(self) -> None:
        with suppress(OSError):
            self._alarm_button.write(b"!")
