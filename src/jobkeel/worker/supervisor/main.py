"""The supervisor's main thread: children, timers and signals. It never waits for a store."""

import gc
import logging
import math
import selectors
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from time import monotonic

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.engine.connection import distinct
from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import ConfigurationError, Conflict, StoreError, StoreUnavailable
from jobkeel.handles.info import JobInfo
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record
from jobkeel.policy.events import events
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker import monkey_patching, output
from jobkeel.worker.background import BackgroundQueue
from jobkeel.worker.logs import log_event
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.services import rollups
from jobkeel.worker.services.claimer import Claimer
from jobkeel.worker.services.hints import Hints
from jobkeel.worker.services.lease import Lease
from jobkeel.worker.services.threads import Services
from jobkeel.worker.services.upkeep import Deferred, Housekeeping, Upkeep
from jobkeel.worker.services.writer import Writer
from jobkeel.worker.shared.child import KILL_AFTER, Child
from jobkeel.worker.shared.claims import ClaimedJob
from jobkeel.worker.shared.doubtful_failure import DoubtfulFailure
from jobkeel.worker.shared.pool import Pool
from jobkeel.worker.shared.worker_state import WorkerState
from jobkeel.worker.supervisor.first_process import Reaper

log = logging.getLogger("jobkeel")
TICK, IDLE_TICK = 0.05, 1.0
NOTE_AFTER = 0.5  # a run that lasts this long is recorded as started
NOTE_INTERVAL = 0.2
GATHER, FULL_WRITE = 0.025, 900
ECHO = 0.05  # the same signal again within this time is not a second one
LAST_WRITES = 3.0  # after the grace and the kill, for outcomes to reach the store


class Supervisor:
    def __init__(self, app: App, options: WorkerOptions) -> None:
        monkey_patching.refuse_monkey_patching()
        output.drop_what_cannot_be_written()
        self.worker = worker = WorkerState(app, options)
        names = options.connections or (None,)
        connections = distinct(each for name in names for each in app.connections(name))
        worker.links = [Services(worker, each) for each in connections if not each.inline]
        if not worker.links:
            raise ConfigurationError("sync:// runs jobs in the caller, so it needs no worker.")
        self._unready_since: dict[Pool, float] = {}  # pools that need a child and have none ready
        self._doubtful: list[DoubtfulFailure] = []
        self._reaper = Reaper()
        self._leases = [Lease(services, self._unready_since) for services in worker.links]
        self._listeners = BackgroundQueue("listeners")
        self._selector = selectors.DefaultSelector()
        self._began = monotonic()
        self._signals = 0
        self._last_signal = (0, 0.0)
        self._grace_ends: float | None = None
        self._winding_down = False
        self._noted = self._woke_writers = 0.0

    def run(self, on_start: Callable[[], None] = lambda: None) -> str:
        """Work until there is a reason to stop, and return it."""
        worker = self.worker
        for number in system.STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        for lease in self._leases:
            lease.renew()
        self._selector.register(worker.alarm, selectors.EVENT_READ)
        worker.app.listeners.deliver = partial(self._listeners.send, worker.app.listeners.emit)
        try:
            self._start_threads()
            on_start()
            _tune_interpreter()
            self._loop()
        finally:
            self._close()
        if worker.stop_reason == "unreachable":
            raise StoreUnavailable(
                f"The store was out of reach for {worker.options.give_up_after:g} s."
            )
        return worker.stop_reason or ""

    def _start_threads(self) -> None:
        for services, lease in zip(self.worker.links, self._leases, strict=True):
            services.connection.extensions.append(
                AfterCommit(partial(self._after_commit, services))
            )
            services.start("lease", lease.step)
            services.start("upkeep", Upkeep(services).step)
            services.start("claim", Claimer(services).step)
            services.start("write", Writer(services).step)
            services.start("deferred", Deferred(services).step)
            services.start("housekeeping", Housekeeping(services).step)
            if services.connection.listen is not None:
                services.start("listener", Hints(services, services.connection.listen).step)
            rollups.attach(services)
            self.worker.app.start_services(services)

    def _on_signal(self, number: int, _: object) -> None:
        # Wrappers such as `timeout` send a signal both to the worker and to its group.
        if number != self._last_signal[0] or monotonic() - self._last_signal[1] > ECHO:
            self._signals += 1
            self._last_signal = (number, monotonic())
        self.worker.stop_reason = "signal"
        self.worker.wake()

    def _after_commit(self, services: Services, unit: UnitOfWork) -> None:
        if unit.hints:
            services.hint()
        elif unit.sets_timers:
            services.to_upkeep.set()
        if not self.worker.options.quiet and unit.after:
            self.worker.log.send(self._log_events, unit, weight=len(unit.after))

    def _log_events(self, unit: UnitOfWork) -> None:
        for event, job in events(unit):
            if event != "enqueued":
                log_event(event, JobInfo(job, self.worker.app.registry))

    def _loop(self) -> None:
        worker, next_tick = self.worker, 0.0
        while True:
            ready = self._selector.select(max(0, next_tick - monotonic()))
            with worker.lock:
                now, heard = monotonic(), 0
                for key, mask in ready:
                    if key.data is None:
                        worker.alarm.read(4096)
                        next_tick = 0.0
                    elif mask & selectors.EVENT_WRITE:
                        key.data.write()
                    else:
                        heard += key.data.read()
                        next_tick = 0.0 if key.data.hung_up else next_tick
                if now >= next_tick:
                    if self._tick(now):
                        return
                    next_tick = now + self._next_wait()
                is_streaming = self._pass_on(now, heard > 0)
            if is_streaming:
                time.sleep(0.001)  # waking for each of many tiny jobs would cost more than they do

    def _next_wait(self) -> float:
        worker = self.worker
        children = list(worker.children())
        if any(child.hung_up for child in children):
            return 0.002
        is_busy = any(services.held for services in worker.links) or any(
            c.retiring for c in children
        )
        worker.sleeping = not (is_busy or worker.stop_reason or self._reaper.is_waiting)
        remaining = self._began + (worker.options.max_time or math.inf) - monotonic()
        return min(IDLE_TICK, remaining) if worker.sleeping else TICK

    def _pass_on(self, now: float, heard: bool) -> bool:
        """Fill free slots, and wake the threads that have work. Return whether jobs stream."""
        worker, deepest = self.worker, 0
        for pool in worker.pools:
            pool.dispatch(now)
            for child in pool.children:
                self._watch_pipes(child)
                deepest = max(deepest, len(child.jobs) - child.slots)
        # While quick jobs stand in line, more outcomes are about to come, and can share a write.
        is_due = not deepest or now - self._woke_writers >= GATHER
        self._woke_writers = now if is_due else self._woke_writers
        for services in worker.links:
            if services.notes or len(services.finished) > (0 if is_due else FULL_WRITE):
                services.to_write.set()
            if heard and services.has_more:
                services.to_claim.set()
        return heard and deepest > 50

    def _watch_pipes(self, child: Child) -> None:
        self._watch(child, child.news, selectors.EVENT_READ, wanted=not child.hung_up)
        self._watch(child, child.orders, selectors.EVENT_WRITE, wanted=bool(child.unsent))

    def _watch(self, child: Child, pipe: system.Pipe, event: int, *, wanted: bool) -> None:
        if wanted and pipe not in child.watched:
            self._selector.register(pipe.fileno(), event, child)
            child.watched.add(pipe)
        elif not wanted and pipe in child.watched:
            self._selector.unregister(pipe.fileno())
            child.watched.remove(pipe)

    def _tick(self, now: float) -> bool:
        """Do what depends on time. Return whether the worker is done."""
        worker = self.worker
        self._look_for_reasons_to_stop(now)
        worker.start_isolated(now)
        for pool in worker.pools:
            for child in list(pool.children):
                was_ready, completed = child.ready, worker.completed
                child.watch(now)
                if child.process.poll() is not None:
                    self._clean_up_after(child)
                    pool.remove(child, now)
                if child.ready != was_ready or worker.completed != completed:
                    for services in worker.links:
                        services.to_claim.set()
            pool.return_late(now)
            try:
                if not worker.stop_reason:
                    pool.resize(now, partial(Child, done=worker.done, doubtful=self._doubtful))
            except OSError as error:
                pool.pause_starts(now)
                self._unready_since.setdefault(pool, now)
                worker.log.send(log.warning, "Cannot start a child: %s. Trying again.", error)
            if any(child.ready for child in pool.children):
                self._unready_since.pop(pool, None)
            elif pool.children:
                self._unready_since.setdefault(pool, now)
        self._settle_failures(now)
        self._reaper.reap(now, {child.process.pid for child in worker.children()})
        self._watch_running_jobs(now)
        return worker.stop_reason is not None and self._wind_down(now)

    def _settle_failures(self, now: float) -> None:
        for failure in list(self._doubtful):
            if failure.settle(now, self.worker.done, worker_signalled=self._signals > 0):
                self._doubtful.remove(failure)
                failure.job.services.to_claim.set()

    def _clean_up_after(self, child: Child) -> None:
        for pipe in list(child.watched):
            self._watch(child, pipe, 0, wanted=False)
        child.account()
        if not child.ready and not self.worker.stop_reason:
            message = "A child %s before it was ready. Trying again."
            self.worker.log.send(log.warning, message, child.cause_of_death())

    def _watch_running_jobs(self, now: float) -> None:
        worker = self.worker
        takes_notes = now - self._noted >= NOTE_INTERVAL
        self._noted = now if takes_notes else self._noted
        for child in worker.children():
            for job in child.running():
                age = now - (job.began or now)
                if not job.progress_queued and _needs_note(job, age, takes_notes):
                    job.progress_queued = True
                    job.services.notes.add(job)
                # A concurrency limit promises no overlap, so its job must not outlive the lease.
                if now > job.services.safe_until and _holds(job.record, "concurrency"):
                    child.stop(job, Ending.INTERRUPTED, at_once=True)

    def _look_for_reasons_to_stop(self, now: float) -> None:
        worker, options = self.worker, self.worker.options
        if worker.stop_reason:
            return
        is_idle = not any(services.held or services.claiming for services in worker.links)
        if options.max_jobs is not None and worker.completed >= options.max_jobs:
            worker.stop_reason = "max-jobs"
        elif options.max_time is not None and now - self._began >= options.max_time:
            worker.stop_reason = "max-time"
        elif is_idle and all(services.drained_at == worker.completed for services in worker.links):
            worker.stop_reason = "empty"
        elif options.give_up_after is not None:
            last_renewal = max(services.lease_until for services in worker.links) - worker.app.lease
            if now - last_renewal > options.give_up_after:
                worker.stop_reason, self._grace_ends = "unreachable", now + options.grace

    def _wind_down(self, now: float) -> bool:
        worker = self.worker
        if not self._winding_down:
            self._winding_down = True
            running = sum(len(child.running()) for child in worker.children())
            if running:
                message = "Stopping (%s). Waiting for %d running job(s)."
                worker.log.send(log.info, message, worker.stop_reason, running)
        if self._signals and self._grace_ends is None:
            self._grace_ends = now + worker.options.grace
        if self._signals > 1 and self._grace_ends is not None:
            self._grace_ends = min(self._grace_ends, now)
        for pool in worker.pools:
            while pool.backlog:
                worker.done(pool.backlog.popleft(), Outcome(Ending.RETURNED))
        for child in worker.children():
            child.wind_down(now)
            if self._grace_ends is not None and now >= self._grace_ends:
                for job in child.running():
                    child.stop(job, Ending.INTERRUPTED)
        if next(worker.children(), None):
            return False
        is_overdue = (
            self._grace_ends is not None and now > self._grace_ends + KILL_AFTER + LAST_WRITES
        )
        return is_overdue or not any(
            services.held or services.claiming for services in worker.links
        )

    def _close(self) -> None:
        worker = self.worker
        with worker.lock:
            for child in worker.children():
                child.kill()
        for services, lease in zip(worker.links, self._leases, strict=True):
            services.close(timeout=1.0)
            try:
                lease.give_up()
            except (StoreError, Conflict):
                pass  # the lease runs out by itself
            except Exception as error:
                report = partial(log.error, exc_info=error)
                worker.log.send(report, "The worker could not end its lease, which will run out.")
        if unstored := sum(len(services.held) for services in worker.links):
            message = "The outcome of %d job(s) could not be stored. They will run again."
            worker.log.send(log.warning, message, unstored)
        self._listeners.catch_up(2.0)
        worker.log.catch_up(5.0)


def _tune_interpreter() -> None:
    gc.freeze()
    gc.set_threshold(20_000)  # a batch makes thousands of objects, and no cycles
    # A thread that has a store's answer must not wait long to send its next statement.
    sys.setswitchinterval(0.0001)


def _holds(record: Record, kind: str) -> bool:
    return any(limit.kind == kind and limit.gate in record.permits for limit in record.limits)


def _needs_note(job: ClaimedJob, age: float, takes_notes: bool) -> bool:
    if job.record.permits and age > TICK and _holds(job.record, "rate"):
        return True  # its permit becomes a start, so that the window can move on
    return takes_notes and (age > NOTE_AFTER or job.progress is not None)
