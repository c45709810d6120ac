"""A queue for tests: a store in memory, whose jobs run only when the test says so."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from jobkeel.app import matching
from jobkeel.app.matching import Expected, Where
from jobkeel.client import stored_schedules
from jobkeel.definitions.call import Call
from jobkeel.definitions.job import Job
from jobkeel.definitions.options import several
from jobkeel.definitions.step import AnyStep
from jobkeel.definitions.workflows import Composite
from jobkeel.engine.clock import VirtualClock
from jobkeel.engine.connection import DEFAULT
from jobkeel.engine.extension import Extension
from jobkeel.errors import ConfigurationError
from jobkeel.handles.info import JobInfo
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.plans import Plan, Submission, Workflow
from jobkeel.model.records import Ending, Record
from jobkeel.policy.submission import group_key
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.runtime import inline
from jobkeel.runtime.context import current
from jobkeel.runtime.failures import Suspended

if TYPE_CHECKING:
    from jobkeel.app.application import App

__tracebackhide__ = True  # pytest shows the test's own line


class FakeQueue(Extension):
    """What `app.fake()` gives. It remembers each job as it was when it was enqueued."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._registry = app.registry
        self._jobs: dict[str, Record] = {}
        self._workflows: dict[str, Workflow] = {}
        self._sent: dict[str, Workflow] = {}  # by key; a caller's transaction may yet roll back
        self._mishaps: dict[str, Ending] = {}  # by step: what happens once it is next saved
        self._clock = VirtualClock()
        self.connection = app._open(DEFAULT, "sync://")
        self.connection.clock, self.connection.inline = self._clock, None
        self.connection.extensions.append(self)

    def after_commit(self, unit: UnitOfWork) -> None:
        stored = set(unit.changed_cells)
        self._workflows.update((key, self._sent.pop(key)) for key in [*self._sent] if key in stored)
        for job_id, job in unit.after.items():
            before = unit.before.get(job_id)
            is_new = before is None and job.finished is None  # a duplicate is born finished
            if is_new or (before is not None and before.args != job.args):  # or it is debounced
                self._jobs[job_id] = job

    def around_enqueue(self, submission: Submission) -> None:
        for plan in matching.workflows(submission.plans):
            if group_key(plan) not in self._workflows:
                self._sent[group_key(plan)] = plan

    @contextmanager
    def around_step(self, job: Record, step: str) -> Iterator[None]:
        yield
        if (ending := self._mishaps.pop(step, None)) is Ending.INTERRUPTED:
            current().stopping = True
        elif ending is not None and (run := current().durable):
            run.end_as(ending, "the test simulated a crash")
            raise Suspended

    def clear(self) -> None:
        """Make the assertions forget what was enqueued so far. The jobs stay in the queue."""
        self._jobs.clear()
        self._workflows.clear()
        self._sent.clear()

    # Assertions

    def enqueued(
        self,
        job: Job[..., Any] | Call[Any] | str | None = None,
        *,
        queue: str | None = None,
        where: Where | None = None,
    ) -> list[JobInfo]:
        """Matching jobs, oldest first. Steps and members count; refused duplicates do not."""
        if job is not None and isinstance(matching.checked(job), Composite):
            raise ConfigurationError("For a workflow, use assert_chained or assert_batched")
        if job is not None and isinstance(where, Mapping):
            matching.check_names(job, where, self._registry)
        found = [
            JobInfo(record, self._registry)
            for record in list(self._jobs.values())
            if queue in (None, record.queue)
            and (job is None or matching.fits(job, record, self._registry))
        ]
        return [info for info in found if matching.satisfies(info, where, self._registry)]

    def assert_enqueued(
        self,
        job: Job[..., Any] | Call[Any] | str,
        times: int | None = None,
        *,
        queue: str | None = None,
        where: Where | None = None,
    ) -> list[JobInfo]:
        """`where` is a function of the job's info, or a mapping of some of its arguments."""
        found = self.enqueued(job, queue=queue, where=where)
        what = matching.show_expected(job) + (f" on {queue!r}" if queue is not None else "")
        if where is not None:
            what += " that passes `where`" if callable(where) else f" with {dict(where)}"
        self._expect(what, times, len(found), list(self._jobs.values()))
        return found

    def assert_not_enqueued(
        self,
        job: Job[..., Any] | Call[Any] | str,
        *,
        queue: str | None = None,
        where: Where | None = None,
    ) -> None:
        self.assert_enqueued(job, 0, queue=queue, where=where)

    def assert_nothing_enqueued(self) -> None:
        if plans := self._outline():
            raise AssertionError(f"Expected nothing.\n{matching.listing(plans, self._registry)}")

    def assert_chained(
        self, *steps: Expected | Iterable[Expected], times: int | None = None
    ) -> None:
        """Some chain has exactly these steps, in this order. With none given, any chain will do."""
        self._expect_workflow("chain", steps, None, times)

    def assert_batched(
        self,
        *members: Expected | Iterable[Expected],
        name: str | None = None,
        times: int | None = None,
    ) -> None:
        """Some batch has exactly these members, in any order. With none given, any will do."""
        self._expect_workflow("batch", members, name, times)

    def assert_nothing_failed(self) -> None:
        failed = [
            f"{matching.show(info.record, self._registry)}: {error.traceback or error}"
            for info in self._app.jobs(state="failed", limit=matching.MOST_SHOWN)
            if (error := info.public_error)
        ]
        if failed:
            raise AssertionError("\n".join(["Expected no failed job. Failed:", *failed]))

    def _expect_workflow(
        self, kind: str, given: Sequence[object], name: str | None, times: int | None
    ) -> None:
        members = [matching.checked(item) for each in given for item in several(each)]
        found = [
            plan
            for plan in self._workflows.values()
            if plan.kind == kind
            and name in (None, plan.name)
            and (not given or matching.has_members(plan, members, self._registry))
        ]
        shown = [*map(matching.show_expected, members), *([f"name={name!r}"] if name else [])]
        self._expect(f"{kind}({', '.join(shown) or '...'})", times, len(found), self._outline())

    def _outline(self) -> list[Plan]:
        """The workflows, and the jobs that none of them shows."""
        members = {member.id for plan in self._workflows.values() for member in plan.members}
        plans: list[Plan] = [*self._workflows.values(), *self._jobs.values()]
        return [plan for plan in plans if plan.id not in members]

    def _expect(self, what: str, times: int | None, count: int, instead: Sequence[Plan]) -> None:
        if count == 0 if times is None else count != times:
            wanted = "at least 1" if times is None else times
            listing = matching.listing(instead, self._registry)
            raise AssertionError(f"Expected {wanted} of {what}, but found {count}.\n{listing}")

    # Running

    @property
    def now(self) -> datetime:
        """The queue's clock. Jobs that ask Python for the time still get the real one."""
        return datetime.fromtimestamp(self._clock.now(), UTC)

    def set_time(self, moment: datetime) -> None:
        """Set the clock and run nothing, as if no worker were up in between."""
        self._clock.set(checks.timestamp(moment, "The time"))

    def crash_after(self, step: AnyStep | str) -> None:
        """The next job to save this step dies right afterwards, and is rescued."""
        self._mishaps[self._step_name(step)] = Ending.LOST

    def stop_after(self, step: AnyStep | str) -> None:
        """The worker of the next job to save this step stops, so the job is handed back."""
        self._mishaps[self._step_name(step)] = Ending.INTERRUPTED

    def _step_name(self, step: AnyStep | str) -> str:
        name = step if isinstance(step, str) else step.name
        if name not in self._registry.steps:
            raise ConfigurationError(f"There is no step {name!r}")
        return name

    def drain(self) -> list[JobInfo]:
        """Run jobs until none is left, skipping every wait. Return the job after each run."""
        return self._infos(inline.drain(self._app, self.connection))

    def advance(self, by: Duration | datetime = 0) -> list[JobInfo]:
        """Let this much time pass, running the jobs and firing the schedules that fall due."""
        began = self._clock.now()
        if isinstance(by, datetime):
            end = checks.timestamp(by, "The time")
        else:
            end = began + checks.seconds(by, "The time to advance")
        ran: list[Record] = []
        while True:
            fires = [partial(each.fire, watched_since=began) for each in self._app.schedules]
            tick = min(map(self.connection.transact, fires), default=float("inf"))
            tick = min(tick, stored_schedules.fire_due(self.connection, began))
            ran += (more := inline.drain(self._app, self.connection, until=min(tick, end)))
            if more and self._clock.now() < end:
                continue  # one of them may have saved a schedule
            self._clock.advance_to(min(tick, end))
            if tick > end:
                return self._infos(ran)

    def _infos(self, records: list[Record]) -> list[JobInfo]:
        return [JobInfo(record, self._registry) for record in records]


@contextmanager
def faking(app: "App") -> Iterator[FakeQueue]:
    queue, outer = FakeQueue(app), app._stand_in
    app._stand_in = queue.connection
    app.extensions.append(queue)
    try:
        yield queue
    finally:
        app.extensions.remove(queue)
        app._stand_in = outer
