"""What a running job knows about itself."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal, Protocol

from jobkeel.client.listeners import Listeners
from jobkeel.definitions.enqueueable import Enqueueable
from jobkeel.definitions.options import Middleware, several
from jobkeel.definitions.workflows import parts
from jobkeel.engine.asyncify import asyncify
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.handles import lookup
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.results import BatchResults, decode_result
from jobkeel.handles.showing import moment
from jobkeel.model.cells import cell_value
from jobkeel.model.encryption import seal_text
from jobkeel.model.plans import Addition, Outcome
from jobkeel.model.records import Previous, Record
from jobkeel.policy import groups
from jobkeel.runtime.dependencies import Dependencies
from jobkeel.runtime.failures import NotInJob
from jobkeel.runtime.steps.durable import Durable
from jobkeel.runtime.steps.run import RunsJobs, inside_step

LONGEST_MESSAGE = 500
running: "ContextVar[Context | None]" = ContextVar("jobkeel_running", default=None)


def _leave_steps_to_parent() -> None:
    if running.get() is not None:
        inside_step.set(True)


if hasattr(os, "register_at_fork"):  # in a process that a job forks, steps are plain calls
    os.register_at_fork(after_in_child=_leave_steps_to_parent)


class Host(RunsJobs, Protocol):
    """What running a job needs of its App."""

    middleware: "list[Middleware[Context]]"
    dependencies: Dependencies
    listeners: Listeners

    def complete(self, function: Callable[[], Awaitable[Outcome]]) -> Outcome: ...


class Context(Durable):
    # Class-level defaults keep a context cheap to make, as there is one for every run.
    stopping = False  # the worker is shutting down, or is about to stop this job
    latest_progress: tuple[float, str | None] | None = None
    additions: tuple[Addition, ...] = ()
    others: Sequence[Record] = ()  # the jobs that share its bulk call
    arguments: dict[str, Any] | None = None
    on_error: Callable[[BaseException, Outcome], None] | None = None  # told of a run that fails

    app: Host

    def __init__(
        self,
        app: Host,
        record: Record,
        connection: str,
        on_progress: "Callable[[Context], None] | None" = None,
        number_in_child: int = 0,
    ) -> None:
        self.app = app
        self.record = record
        self.connection = connection
        self.number_in_child = number_in_child
        self._on_progress = on_progress

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def queue(self) -> str:
        return self.record.queue

    @property
    def tags(self) -> list[str]:
        return list(self.record.tags)

    @property
    def args(self) -> dict[str, Any]:
        """The arguments by name, as the job gets them."""
        return self.arguments or {}

    @property
    def attempt(self) -> int:
        """The number of this run, from 1."""
        return self.record.runs + 1

    @property
    def correlation_id(self) -> str | None:
        return self.record.correlation_id

    @property
    def is_inline(self) -> bool:
        """Whether it runs in its caller's process, whose connections are not the job's to close."""
        return self._on_progress is None

    @property
    def tick(self) -> datetime | None:
        """The scheduled time that this job stands for."""
        return moment(self.record.tick)

    @property
    def previous(self) -> Any:
        """The result of the preceding chain step. After a batch with no `then`, its results."""
        if (previous := self._previous) is None:
            return None
        if previous.batch is not None:
            return self.results_of(previous.batch)
        return decode_result(self.app.registry, previous, in_job=True)

    def results_of(self, batch: str) -> BatchResults:
        connection = self.app.connection(self.connection)
        return BatchResults(connection, self.app.registry, batch, in_job=True)

    @cached_property
    def _previous(self) -> Previous | None:
        previous = self.record.previous
        if previous is None or (key := previous.cell) is None:
            return previous
        for cell in self.app.connection(self.connection).read(lambda store: store.cells([key])):
            return cell_value(cell, Previous)
        raise JobkeelError(f"The result of {previous.name} has been pruned with its chain.")

    @property
    def failure(self) -> JobInfo | None:
        """In a `catch` or a failure hook, the job that failed."""
        failed = self.record.failure
        return None if failed is None else JobInfo(failed, self.app.registry, self.connection)

    @property
    def batch(self) -> "CurrentBatch | None":
        """The batch that this job is a member or a callback of."""
        key = groups.own_group(self.record, groups.BATCH)
        return None if key is None else CurrentBatch(self, key.removeprefix(groups.BATCH))

    @property
    def chain(self) -> "CurrentChain":
        """This job's chain. Adding a step to a job that has none starts one."""
        return CurrentChain(self)

    def progress(self, fraction: float, message: str | None = None) -> None:
        """Say how far the job is, from 0 to 1. It never waits for the store."""
        if not 0 <= fraction <= 1.000001:
            raise ConfigurationError(f"progress must be from 0 to 1, got {fraction!r}")
        if message is not None:
            message = str(message)[:LONGEST_MESSAGE].encode(errors="replace").decode()
            message = seal_text(message) if self.record.encrypted else message
        before, self.latest_progress = self.latest_progress, (min(float(fraction), 1.0), message)
        is_news = not before or before[1] != message or int(before[0] * 1e3) != int(fraction * 1e3)
        if is_news and self._on_progress is not None:
            self._on_progress(self)

    def add(
        self, where: Literal["batch", "prepend", "append"], items: Iterable[Enqueueable[Any]]
    ) -> None:
        if inside_step.get():
            raise ConfigurationError(
                "A step or a bulk job cannot add to a chain or a batch. Return what to add, and "
                "add it in the code of a plain job"
            )
        connection, submission = self.app.producer.prepare(parts(items), {})
        own = self.app.connection(self.connection)
        if connection.name != DEFAULT and connection.address != own.address:
            raise ConfigurationError(
                f"A workflow stays on one connection, {self.connection!r}, but this step is "
                f"routed to {connection.name!r}."
            )
        self.additions += (Addition(where, submission.plans),)


class CurrentChain:
    """Added steps are stored with the job's success, so a retry never adds them twice."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def prepend(self, *steps: Enqueueable[Any]) -> None:
        """Run these right after the present step."""
        self._context.add("prepend", steps)

    def append(self, *steps: Enqueueable[Any]) -> None:
        """Run these at the end of the chain."""
        self._context.add("append", steps)


class CurrentBatch:
    """It has every attribute of `BatchInfo`, read from the store when it is asked for."""

    def __init__(self, context: Context, id: str) -> None:
        self._context = context
        self._connection = partial(context.app.connection, context.connection)
        self.id = id

    def __getattr__(self, name: str) -> Any:
        if name not in BatchInfo.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(self.info(), name)

    def info(self) -> BatchInfo:
        return lookup.find_batch([self._connection()], self.id)[1]

    def results(self) -> BatchResults:
        """The members' results, in the order of adding. Async code uses `async for`."""
        return self._context.results_of(groups.BATCH + self.id)

    def cancel(self) -> None:
        lookup.cancel_batch([self._connection()], self.id)

    def add(self, *members: "Enqueueable[Any] | Iterable[Enqueueable[Any]]") -> None:
        """Add members. They are stored with this job's success, so a retry adds none twice."""
        if self._context.record.subject is not None:
            raise ConfigurationError("A callback is not a member. Use app.add_to_batch(id, calls).")
        self._context.add("batch", [item for member in members for item in several(member)])

    ainfo = asyncify(info)
    aresults = results
    acancel = asyncify(cancel)


def current() -> Context:
    """The context of the running job."""
    context = running.get()
    if context is None:
        raise NotInJob("current() works only while a job is running.")
    return context
