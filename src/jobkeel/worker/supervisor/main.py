"""The main thread: it starts the services, then loops. The loop never waits for a store."""

import gc
import logging
import selectors
import sys
import time
from collections.abc import Callable
from functools import partial
from time import monotonic

from jobkeel.app import extensions
from jobkeel.app.application import App
from jobkeel.engine.connection import distinct
from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import ConfigurationError, Conflict, StoreError, StoreUnavailable
from jobkeel.handles.info import JobInfo
from jobkeel.model.changes import Position
from jobkeel.policy.cell_kinds import QUICK_TIMERS, SLOW_TIMERS
from jobkeel.policy.events import events
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores.pool import WORKER_SIZE, set_default_size
from jobkeel.worker import monkey_patching, output
from jobkeel.worker.logs import log_event
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.services import alerts, rollups, schedules, upkeep
from jobkeel.worker.services.claimer import Claimer
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.services.hints import pass_on_hints
from jobkeel.worker.services.lease import LeaseKeeper, rescue_step
from jobkeel.worker.services.recent_chains import next_steps
from jobkeel.worker.services.rekeying import Rekeying
from jobkeel.worker.services.stop_requests import StopRequests
from jobkeel.worker.services.threads import Services
from jobkeel.worker.services.writer import Writer
from jobkeel.worker.shared.worker_state import WorkerState
from jobkeel.worker.supervisor.app_code import AppCodeThreads
from jobkeel.worker.supervisor.children import Children
from jobkeel.worker.supervisor.first_process import Reaper
from jobkeel.worker.supervisor.stopping import Stopping

log = logging.getLogger("jobkeel")
TICK, IDLE_TICK = 0.05, 1.0  # seconds between looks at what depends on time
GATHER, FULL_WRITE = 0.025, 900  # the seconds and the outcomes that may gather for one write
STREAMING = 50  # with more jobs in line in a child, its reports are read in batches
# Not epoll, which makes each write of a child's do extra work, even while nobody waits for it.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Supervisor:
    def __init__(self, app: App, options: WorkerOptions) -> None:
        monkey_patching.refuse_monkey_patching()
        output.drop_what_cannot_be_written()
        set_default_size(WORKER_SIZE)
        names = options.connections or (None,)
        connections = distinct(each for name in names for each in app.connections(name))
        if not (served := [each for each in connections if not each.inline]):
            raise ConfigurationError("sync:// runs jobs in the caller, so it needs no worker.")
        self.worker = worker = WorkerState(app, options, served)
        self._services = [Services(worker, state) for state in worker.connections]
        self._leases = [LeaseKeeper(services) for services in self._services]
        self._claimers: list[Claimer] = []
        self._selector = Selector()
        self._children = Children(worker, self._selector)
        self._stopping = Stopping(worker)
        self._reaper = Reaper()
        self._woke_writers = 0.0

    def run(self, on_start: Callable[[], None] = lambda: None) -> str:
        """Work until there is a reason to stop, and return it."""
        worker = self.worker
        self._stopping.handle_signals()
        for lease in self._leases:
            lease.renew()
        self._selector.register(worker.wake_pipe, selectors.EVENT_READ)
        app_code = AppCodeThreads(worker.app.listeners, worker.log)
        try:
            self._start_services()
            on_start()
            _tune_interpreter()
            self._loop()
        finally:
            self._close(app_code)
        if self._stopping.signals:  # even one that came while it closed, which cancels a restart
            worker.request_stop("signal")
        if worker.stop_reason == "unreachable":
            waited = worker.options.give_up_after
            raise StoreUnavailable(f"The store was out of reach for {waited:g} s.")
        return worker.stop_reason or ""

    def _start_services(self) -> None:
        for services, lease in zip(self._services, self._leases, strict=True):
            after_commit = AfterCommit(partial(self._after_commit, services))
            services.connection.extensions.append(after_commit)
            self._claimers.append(claimer := Claimer(services))
            services.start("lease", lease.step)
            services.start("claim", claimer.step)
            services.start("write", Writer(services, FailureFunctions(services)).step)
            services.start("stop requests", StopRequests(services).step)
            services.start("due jobs", upkeep.DueJobs(services).step)
            services.start("timers", upkeep.Timers(services, QUICK_TIMERS, 200).step)
            services.start("slow timers", upkeep.Timers(services, SLOW_TIMERS, 50).step)
            services.start("housekeeping", upkeep.Housekeeping(services).step)
            services.start("rescue", partial(rescue_step, services))
            services.start("rekeying", Rekeying(services).step, awaited=False)
            schedules.start(services)
            alerts.start(services)
            if listen := services.connection.listen:  # it only reads, and may be in a long wait
                services.start("hints", partial(pass_on_hints, services, listen), awaited=False)
            rollups.attach(services)
            extensions.start_services(self.worker.app, services)

    def _after_commit(self, services: Services, unit: UnitOfWork) -> None:
        if unit.hints:
            services.hint([Position(job.rank, job.serial, job.lane) for job in next_steps(unit)])
        elif unit.sets_timers:
            services.state.wake_upkeep()
        if not self.worker.options.quiet and unit.after:
            self.worker.log.send(self._log_events, unit, weight=len(unit.after) + unit.kilobytes)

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
                        worker.wake_pipe.read(4096)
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

    def _tick(self, now: float) -> bool:
        """Do what depends on time. Return whether the worker is done."""
        self._stopping.look_for_reason(now)
        self._children.tend(now, worker_signalled=self._stopping.signals > 0)
        self._reaper.reap(now, {child.process.pid for child in self.worker.children()})
        return self.worker.stop_reason is not None and self._stopping.wind_down(now)

    def _next_wait(self) -> float:
        worker, children = self.worker, list(self.worker.children())
        if any(child.hung_up for child in children):
            return 0.002  # it is about to exit
        is_busy = any(each.held for each in worker.connections) or any(c.retiring for c in children)
        worker.sleeping = not (is_busy or worker.stop_reason or self._reaper.is_waiting)
        remaining = self._stopping.time_is_up_at - monotonic()
        return min(IDLE_TICK, remaining) if worker.sleeping else TICK

    def _pass_on(self, now: float, heard: bool) -> bool:
        """Fill free slots, and wake the services that have work. Return whether jobs stream."""
        longest_line = 0
        for pool in self.worker.pools:
            pool.dispatch(now)
            for child in pool.children:
                self._children.select_pipes(child)
                longest_line = max(longest_line, len(child.jobs) - child.slots)
        # While quick jobs stand in line, more outcomes are about to come, and can share a write.
        if is_due := not longest_line or now - self._woke_writers >= GATHER:
            self._woke_writers = now
        for state in self.worker.connections:
            if state.progressed or len(state.finished) > (0 if is_due else FULL_WRITE):
                state.to_write.set()
            if len(state.finished) > FULL_WRITE:
                state.hurry_write()
            if heard and state.has_more:
                state.to_claim.set()
        return heard and longest_line > STREAMING

    def _close(self, app_code: AppCodeThreads) -> None:
        worker = self.worker
        with worker.lock:
            for child in worker.children():
                child.kill()
        for number, (services, lease) in enumerate(zip(self._services, self._leases, strict=True)):
            services.close(timeout=1.0)
            try:
                for claimer in self._claimers[number : number + 1]:  # none, if it never started
                    claimer.limits.close()
                lease.give_up()
            except (StoreError, Conflict):
                pass  # the lease runs out by itself
            except Exception as error:
                services.report(error, "The worker could not end its lease, which will run out.")
        if unstored := sum(len(state.held) for state in worker.connections):
            message = "The outcome of %d job(s) could not be stored. They will run again."
            worker.log.send(log.warning, message, unstored)
        app_code.close(timeout=2.0)
        worker.log.catch_up(5.0)


def _tune_interpreter() -> None:
    gc.freeze()  # what was imported need not be scanned again
    gc.set_threshold(20_000)  # a batch makes thousands of objects, and no cycles
    # A thread that has a store's answer must not wait long to send its next statement.
    sys.setswitchinterval(0.0001)
