"""What all threads of a worker share: the pools, the claimed jobs, and the reason to stop.

One lock guards this, each ConnectionState, each Pool and each Child. Services change them only
through methods that take it. The main thread holds it for each whole turn of its loop, so that
the lock is taken once for a batch of jobs. No thread waits for a store while it holds the lock.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.engine.connection import Connection
from jobkeel.model.changes import CHUNK_BYTES
from jobkeel.model.lanes import PRIME_SUSPECT, SUSPECT, ReadyLane
from jobkeel.model.parts import LARGE, parts_of
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import bulk, leases
from jobkeel.runtime.rekeying import lacks_keys
from jobkeel.worker.background import BackgroundQueue
from jobkeel.worker.logs import log_split
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.protocol import Mode, Setup
from jobkeel.worker.shared.child import Child
from jobkeel.worker.shared.connection_state import ClaimedJob, ConnectionState
from jobkeel.worker.shared.job_stats import BYTE_TIME, QUICK, START_WITHIN, FirstRuns, JobStats
from jobkeel.worker.shared.left_jobs import LeftJobs
from jobkeel.worker.shared.pool import Pool, Room

MOST_UNWRITTEN = 5000  # with more outcomes waiting for the store, no more jobs are claimed
MOST_BYTES = 4 * CHUNK_BYTES  # nor with more of those outcomes, or of jobs on their way to children
_RETURNED = Ending.RETURNED  # before Python 3.12, looking up a member is slow


class Served(NamedTuple):
    """How this worker runs the jobs of one lane."""

    queue: str
    pool: Pool
    stats: JobStats
    isolation: str
    name: str = ""
    size: int = 0  # about how many bytes each job has, if that is a lot
    lacks_keys: bool = False  # for some of this code's limits
    has_breaker: bool = False  # it may open at any moment, so no job is claimed ahead
    is_exclusive: bool = False
    is_fair: bool = False
    call_size: int = 1  # how many of its jobs may share a call
    call_wait: float = 0.0  # how long a call may wait to fill

    @property
    def run_time(self) -> float:
        return self.stats.mean_run_time + self.size * BYTE_TIME

    @property
    def quick(self) -> bool:
        is_plain = not self.isolation and not self.has_breaker and self.call_size == 1
        return is_plain and self.run_time < QUICK


class Capacity(NamedTuple):
    processes: int  # only children that are ready count
    slots: int
    running: int
    is_starting: bool  # some child is not ready yet, or there is none
    unready: float  # the longest time for which a pool has needed a child and had none ready


class WorkerState:
    def __init__(self, app: App, options: WorkerOptions, connections: list[Connection]) -> None:
        self.app = app
        self.options = options
        self.worker_id = f"{socket.gethostname()[:60]}-{os.getpid()}-{os.urandom(3).hex()}"
        self.lock = threading.RLock()
        self.log = BackgroundQueue("log")
        self.connections = [ConnectionState(each, self.lock) for each in connections]
        self.stop_reason: str | None = None
        self.completed = 0
        self.prime_suspect: ClaimedJob | None = None  # a worker holds one of these at a time
        self.sleeping = False  # the main thread is in a long wait
        self.wake_pipe, self._wake_end = system.pipe(blocking_read=False, blocking_write=False)
        self._allowance = options.max_jobs or sys.maxsize  # how many more jobs it may take
        self._isolating = False  # the prime suspect must have the whole worker to itself
        self._set_aside: ClaimedJob | None = None  # that job, while others still run
        self._left = LeftJobs(self.log)
        self._stats: dict[str, JobStats] = {}
        self._first_runs = FirstRuns()
        self._make_pools()

    def _make_pools(self) -> None:
        """Sync and async jobs have separate pools, so neither kind can starve the other."""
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
        o = self.options
        setup = Setup(
            o.target, sys.path, mode, slots, o.max_memory, o.quiet, o.log_format, o.defaults.tries
        )
        return Pool(setup, self.done, least=least, usual=o.processes, most=o.most_processes)

    # For any thread

    def wake(self) -> None:
        """End the main thread's wait. It takes no lock, so a signal handler may call it."""
        with suppress(OSError):
            self._wake_end.write(b"!")

    def wake_claimers(self) -> None:
        for each in self.connections:
            each.to_claim.set()

    def request_stop(self, reason: str) -> None:
        """Take no more jobs, and exit once those that run have ended."""
        with self.lock:
            if not self.stop_reason or (reason == "signal" and self.stop_reason != reason):
                self.stop_reason = reason  # only a signal replaces an earlier reason
                self.wake()

    def capacity(self) -> Capacity:
        with self.lock:
            ready = [child for child in self.children() if child.ready]
            return Capacity(
                len(ready),
                sum(child.slots for child in ready),
                sum(len(child.running()) for child in ready),
                not ready or not all(child.ready for child in self.children()),
                max(monotonic() - p.unready_since if p.unready_since else 0.0 for p in self.pools),
            )

    def running_jobs(self) -> list[ClaimedJob]:
        with self.lock:
            return [job for child in self.children() for job in child.running()]

    def stop_jobs(self, reasons: Mapping[ClaimedJob, Ending]) -> None:
        """Interrupt those of the jobs that still run."""
        with self.lock:
            for child in self.children():
                for job in filter(reasons.__contains__, child.running()):
                    child.stop(job, reasons[job])

    # For the claimers

    def served(self, lane: ReadyLane) -> Served | None:
        """None if this worker's code cannot run the lane's jobs."""
        job = self.app.registry.able_to_run(lane)
        with self.lock:
            if job is None:
                self._tell_why_left(lane)
                return None
            if job.name not in self._stats:
                self._stats[job.name] = JobStats(job, self.options.defaults, self._first_runs)
        is_suspect = lane.isolation in (SUSPECT, PRIME_SUSPECT)
        pool = self._alone if is_suspect else self._async if job.is_async else self._sync
        return Served(
            lane.queue,
            pool,
            self._stats[job.name],
            lane.isolation,
            job.name,
            lane.size,
            lacks_keys(job, lane),
            any(limit.kind == "breaker" for limit in job.limits),
            any(limit.is_exclusive for limit in job.limits),
            lane.fair is not None,
            bulk.call_size(job.bulk_size, lane),
            job.bulk_wait if lane.call_size in (0, job.bulk_size) else 0.0,
        )

    def begin_look(
        self, source: ConnectionState, run_times: Mapping[Pool, float | None], *, is_due: bool
    ) -> tuple[bool, int | None]:
        """Whether there is room for a job, and `completed` if no job of `source` is held.

        Unless a look is due, only the pools in `run_times` count: those that last had work.
        """
        with self.lock:
            now = monotonic()
            source.has_more |= is_due  # until a look shows otherwise
            unsent = sum(len(child.unsent) for child in self.children())
            is_behind = source.unwritten_bytes + unsent > MOST_BYTES
            if (
                self.stop_reason
                or is_behind
                or source.unwritten() > MOST_UNWRITTEN
                or self._may_take <= 0
            ):
                source.looking = False
            elif run_times and not is_due:
                source.looking = any(p.room(now).claim_size(t) for p, t in run_times.items())
            else:
                source.looking = any(p.can_grow or p.room(now).flowing for p in self.pools)
            return source.looking, None if source.held else self.completed

    def room(self, source: ConnectionState, pool: Pool, *, has_work: bool) -> tuple[Room, int]:
        """A pool's room, and how many more jobs the worker may take. A full pool may grow."""
        with self.lock:
            room = pool.room(monotonic())
            if pool.record_demand(source, monotonic(), starved=has_work and not room.free):
                self.wake()
            return room, self._may_take

    def accept(
        self, source: ConnectionState, pool: Pool, jobs: list[ClaimedJob], prime_lanes: set[str]
    ) -> None:
        """Pass the jobs of a claim to a pool. A prime suspect can only be the last of them."""
        with self.lock:
            source.end_claim(jobs + [other for job in jobs for other in job.others])
            # A stop, or another connection's claim, may have come while this one was under way.
            kept = 0 if self.stop_reason else max(0, self._may_take)
            self._allowance -= len(jobs)
            for job in jobs[kept:]:
                self.done(job, Outcome(Ending.RETURNED))
                source.to_write.set()
            del jobs[kept:]
            if jobs and jobs[-1].record.lane in prime_lanes:
                self.prime_suspect = jobs[-1]
                if leases.needs_whole_worker(jobs[-1].record):
                    self._isolating, self._set_aside = True, jobs.pop()
            pool.backlog.extend(jobs)
            pool.dispatch(monotonic())
            if self.sleeping or any(child.unsent for child in pool.children):
                self.sleeping = False
                self.wake()

    # For a thread that holds the lock

    @property
    def _may_take(self) -> int:
        return 0 if self._isolating else self._allowance

    @property
    def is_idle(self) -> bool:
        return not any(each.held or each.looking for each in self.connections)

    def _tell_why_left(self, lane: ReadyLane) -> None:
        if (job := self.app.registry.get(lane.name)) is None:
            self._left.tell(lane.name)
        else:
            for unknown in sorted(name for name in lane.parameters if not job.accepts({name})):
                self._left.tell(lane.name, unknown)

    def children(self) -> Iterator[Child]:
        return (child for pool in self.pools for child in pool.children)

    def done(self, job: ClaimedJob, outcome: Outcome) -> None:
        """A job has left the pools. Queue its outcome for its connection's writer."""
        if job.others:
            others, job.others = job.others, ()
            self._allowance -= len(others)
            error = outcome.error
            outcome, *rest = bulk.outcomes(outcome, 1 + len(others))
            if outcome.bulk_size and error:
                self.log.send(log_split, job.record, 1 + len(others), error)
            for other, its_outcome in zip(others, rest, strict=True):
                self.done(other, its_outcome)
        job.outcome = outcome
        job.source.finished.append(job)
        if outcome.has_saved:
            job.outdated = True
        if outcome.error or len(outcome.result) > LARGE:
            job.weight = len(outcome.result)
            if outcome.error:  # a failure's hooks get a copy of the whole job
                stored = sum(part.size for part in parts_of(job.record))
                job.weight += len(outcome.error.traceback) + stored
            job.source.unwritten_bytes += job.weight
        if job.limits and not job.is_exclusive:
            job.source.released.append(job)
            job.source.to_claim.set()
        record = job.record
        is_awaited = record.places or record.key or record.parent or outcome.wait
        if is_awaited or (job.limits and job.is_exclusive):
            job.source.hurry_write()
        if outcome.ending is _RETURNED:
            self._allowance += 1
            for field in outcome.unknown_fields:  # a lane's name does not show every field
                self._left.tell(job.record.name, field)
        else:
            self.completed += 1
        if job is self.prime_suspect:
            self.prime_suspect, self._isolating = None, False

    def start_isolated(self, now: float) -> None:
        """Pass on the job that was set aside, once it is the only one or the worker stops."""
        if (job := self._set_aside) is None:
            return
        if self.stop_reason or sum(len(c.held) + c.looking for c in self.connections) == 1:
            self._set_aside, job.start_by = None, now + START_WITHIN
            self._alone.backlog.append(job)
