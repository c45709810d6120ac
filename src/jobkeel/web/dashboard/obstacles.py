"""What keeps a job from running, where its state alone would suggest that all is well."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from jobkeel.app.application import App
from jobkeel.client.backlog import QueueSummary
from jobkeel.client.operations import live_workers
from jobkeel.engine.connection import Connection
from jobkeel.handles.info import JobInfo
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Query
from jobkeel.model.lanes import READY_PREFIX, SCHEDULED, line_of, parse_ready_lane
from jobkeel.model.records import UNFINISHED, Record, State
from jobkeel.policy import gates, operations
from jobkeel.policy.workers import WorkerRecord
from jobkeel.wording import command, duration

MOST_LANES = MOST_GATES = MOST_RUNNING = 1000
MOST_OVERDUE, MOST_HOLDERS = 200, 3
PASSED_OVER_AFTER = 10.0  # seconds


class Obstacle(NamedTuple):
    label: str
    reason: str
    style: str = "failed"


def pause_end(control: operations.Control, queue: str) -> float | None:
    """When a paused queue resumes by itself: once its own pause and that of all have ended."""
    pauses = [""] * control.all_paused + [queue] * (queue in control.paused)
    ends = [control.until[each] for each in pauses if each in control.until]
    return max(ends) if ends and len(ends) == len(pauses) else None


class _Workers:
    """The live workers of one connection, and their orders."""

    def __init__(self, app: App, connection: Connection) -> None:
        self._app, self.connection = app, connection
        self.live = live_workers(connection)
        self.control = operations.control(connection.unit_of_work())

    def serving(self, queue: str) -> list[WorkerRecord]:
        return [worker for worker in self.live if worker.serves(queue) and not worker.stopping]

    def waits_at_limits(self) -> Iterator[tuple[str, float]]:
        """The queue and the wait of the first job in each line."""
        cells = self.connection.read(lambda store: store.scan_cells(gates.GATE, MOST_GATES))
        lines = [line_of(c.key, lane) for c in cells for lane in cell_value(c, gates.Gate).lines]
        for job in self.connection.read(lambda store: store.fronts(1, lines)) if lines else ():
            yield job.queue, self.connection.clock.now() - job.due

    def _time_to(self, moment: float) -> str:
        return duration(max(round(moment - self.connection.clock.now()), 1))

    @cached_property
    def _overdue(self) -> list[Record]:
        first = self.connection.read(lambda store: store.fronts(MOST_OVERDUE, [SCHEDULED]))
        return [job for job in first if job.due <= self.connection.clock.now()]

    def may_have_overdue(self, queue: str) -> bool:
        jobs = self._overdue
        return len(jobs) == MOST_OVERDUE or any(job.queue == queue for job in jobs)

    def at_limit(self, job: Record) -> Obstacle | None:
        """Who holds the limit that a waiting job stands behind, or when it opens."""
        unit = self.connection.unit_of_work()
        for limit in job.limits:
            gate = gates.look(unit, limit)
            is_next = job.lane.startswith(READY_PREFIX) and gate.room(unit.now) <= 0
            if is_next or job.lane.startswith(line_of(limit.gate, "")):
                reason = self._why_closed(gate, unit.now)
                return Obstacle("At a limit", reason, "waiting") if reason else None
        return None

    def _why_closed(self, gate: gates.Gate, now: float) -> str:
        if gate.paused_until == gates.FOR_EVER:
            return "The limit is paused until someone resumes it."
        if gate.paused_until:
            return f"The limit is paused for another {self._time_to(gate.paused_until)}."
        if gate.override == 0:
            return "The limit's count was set to 0."
        if gate.limit.kind != "concurrency":
            times = [until for until, _ in gate.starts] + [gate.open_until or 0.0]
            if opens := min((each for each in times if each > now), default=None):
                return f"It lets the next job through in {self._time_to(opens)}."
        workers = sorted(gate.shares)[:MOST_HOLDERS]
        jobs = [job for worker in workers for job in self._holding(gate, worker)][:MOST_HOLDERS]
        holders = [f"{job.name} ({job.id})" for job in jobs] or [f"worker {w}" for w in workers]
        has_more = sum(gate.shares.values()) > len(jobs) if jobs else workers != sorted(gate.shares)
        return f"It is held by {', '.join(holders)}{' and others' * has_more}." if holders else ""

    def _holding(self, gate: gates.Gate, worker: str) -> list[Record]:
        query = Query(states=(State.RUNNING,), worker=worker, limit=MOST_RUNNING)
        running = self.connection.read(lambda store: store.search(query))
        return [job for job in running if any(each.gate == gate.key for each in job.limits)]

    def obstacle(self, queue: str, name: str, parameters: frozenset[str]) -> Obstacle | None:
        if self.control.is_paused(queue):
            end = pause_end(self.control, queue)
            more = "" if end is None else f" for another {self._time_to(end)}"
            return Obstacle("Paused", f"The queue {queue!r} is paused{more}.", "paused")
        if not self.live:
            cure = (
                "In spawn mode, the next enqueue starts one."
                if self._app.spawn
                else f"Start one with: {command('work')}"
            )
            return Obstacle("No worker", f"No worker is running. {cure}")
        if not (serving := self.serving(queue)):
            return Obstacle("No worker", f"No running worker serves the queue {queue!r}.")
        cure = f"Deploy its code, then run: {command('restart')}"
        if not any(name in worker.names for worker in serving):
            return Obstacle("Unknown job", f"No running worker knows {name!r}. {cure}")
        # Workers list the parameters of only some jobs. For the rest, this App's code decides.
        job = self._app.registry.get(name)
        unknown = sorted(each for each in parameters if job and not job.accepts([each]))
        if unknown or not any(worker.can_run(queue, name, parameters) for worker in serving):
            what = f"the argument {unknown[0]!r}" if unknown else "all of its arguments"
            reason = f"The code of {name!r} does not take {what}, so no worker with it can run it."
            return Obstacle("Unknown argument", f"{reason} Deploy code that does, or cancel it.")
        return None


class Obstacles:
    """For one page. It reads the workers only if it is asked about unfinished work."""

    def __init__(self, app: App) -> None:
        self._app = app

    @cached_property
    def _workers(self) -> dict[str, _Workers]:
        return {each.name: _Workers(self._app, each) for each in self._app.connections()}

    def of_job(self, job: JobInfo) -> Obstacle | None:
        if job.state not in UNFINISHED:
            return None
        workers = self._workers[job.connection]
        if job.state is State.RUNNING:
            if workers.connection.inline or any(each.id == job.worker for each in workers.live):
                return None
            cure = "A live worker will put it back in its queue."
            if not workers.live:
                cure = f"No worker is running to put it back. Start one with: {command('work')}"
            return Obstacle("Worker lost", f"Its worker, {job.worker}, is gone. {cure}")
        found = workers.obstacle(job.queue, job.name, job.parameters)
        if job.state is State.WAITING and (limited := workers.at_limit(job.record)):
            return found._replace(reason=f"{limited.reason} {found.reason}") if found else limited
        if found is None and job.state is State.READY and job.due:
            since, serving = job.due.timestamp() + PASSED_OVER_AFTER, workers.serving(job.queue)
            is_idle = all(not each.running and each.polled > since for each in serving)
            if is_idle and not job.record.limits:
                reason = "Idle workers have not taken it. Their code may not take its arguments."
                return Obstacle("Passed over", f"{reason} Run: {command('doctor')}", "paused")
        return found

    def in_list(self, job: JobInfo) -> Obstacle | None:
        """A job whose time has not come is not held up yet."""
        is_early = job.state is State.WAITING or (
            job.state is State.SCHEDULED and not self.is_due(job)
        )
        return None if is_early else self.of_job(job)

    def is_due(self, job: JobInfo) -> bool:
        now = self._app.connection(job.connection).clock.now()
        return job.due is None or job.due.timestamp() <= now

    @cached_property
    def _by_queue(self) -> dict[str, Obstacle]:
        found: dict[str, Obstacle] = {}
        for workers in self._workers.values():
            for head in workers.connection.read(lambda store: store.ready_heads(limit=MOST_LANES)):
                lane = parse_ready_lane(head.lane)
                if obstacle := workers.obstacle(lane.queue, lane.name, lane.parameters):
                    found.setdefault(lane.queue, obstacle)
        return found

    def of_queue(self, queue: QueueSummary) -> Obstacle | None:
        if queue.paused or not any(queue.counts[state] for state in UNFINISHED):
            return None
        if not any(workers.serving(queue.name) for workers in self._workers.values()):
            return Obstacle("No worker", "") if self._needs_worker(queue) else None
        return self._by_queue.get(queue.name)

    def _needs_worker(self, queue: QueueSummary) -> bool:
        """Jobs that sleep, or wait for a signal or for their time, need none yet."""
        return (
            bool(queue.counts[State.READY] or queue.counts[State.RUNNING])
            or queue.name in self._waits_at_limits
            or any(workers.may_have_overdue(queue.name) for workers in self._workers.values())
        )

    @cached_property
    def _waits_at_limits(self) -> dict[str, float]:
        waits = (wait for workers in self._workers.values() for wait in workers.waits_at_limits())
        return dict(sorted(waits))  # the longest of each queue comes last

    def wait_at_limits(self, queue: QueueSummary) -> float | None:
        """How long a job has stood behind a limit, if that is longer than any has been ready."""
        wait = self._waits_at_limits.get(queue.name) if queue.counts[State.WAITING] else None
        return wait if wait is not None and wait > (queue.wait or 0) else None
