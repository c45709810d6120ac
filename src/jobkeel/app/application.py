"""The App: jobs, their connections, and all that is declared about them."""

import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import tzinfo
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, cast, overload

from jobkeel.app import extensions, settings, wiring
from jobkeel.app.block_worker import BlockWorker
from jobkeel.app.decorators import BulkDecorator, JobDecorator
from jobkeel.client import by_name
from jobkeel.client.alerts import AlertHooks
from jobkeel.client.listeners import Listener, Listeners
from jobkeel.client.operations import Operations
from jobkeel.client.producer import Producer
from jobkeel.client.signals import Signals
from jobkeel.client.stored_schedules import StoredSchedules
from jobkeel.definitions import schedules
from jobkeel.definitions.call import Call
from jobkeel.definitions.enqueueable import Enqueueable, PlanBuilder, enqueueables
from jobkeel.definitions.job import AsyncJob, Hook, Job, Runner
from jobkeel.definitions.limits import KeySource
from jobkeel.definitions.options import CallOptions, Defaults, JobOptions, Middleware
from jobkeel.definitions.registry import Registry, Route
from jobkeel.definitions.step import Step
from jobkeel.definitions.workflows import Batch, Chain, parts
from jobkeel.engine.asyncify import asyncify, complete_in_thread
from jobkeel.engine.connection import DEFAULT, Connection
from jobkeel.engine.extension import Extension
from jobkeel.errors import ConfigurationError
from jobkeel.handles.handles import Handle
from jobkeel.handles.known import Sent
from jobkeel.handles.selection import Filters
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.records import State
from jobkeel.model.references import Orm
from jobkeel.policy import groups, submission
from jobkeel.policy.schedules import Missed
from jobkeel.runtime.context import Context, running
from jobkeel.runtime.dependencies import Dependencies, Provider
from jobkeel.runtime.execution import DirectCalls
from jobkeel.stores.protocol import Store

if TYPE_CHECKING:
    from jobkeel.app.fake import FakeQueue
    from jobkeel.transactions.outbox import Outbox

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H")
L = TypeVar("L", bound=Listener)
Options = JobOptions[Context]


class App(Operations, StoredSchedules, AlertHooks):
    """Creating one opens nothing. An argument that is absent comes from `JOBKEEL_<NAME>`."""

    def __init__(
        self,
        url: str | Store | None = None,
        *,
        broker: str | None = None,
        connections: Mapping[str, str | Store] | None = None,
        outbox: str | None = None,
        spawn: bool | int | None = None,
        prefix: str | None = None,
        lease: Duration | None = None,
        max_size: int | None = None,
    ) -> None:
        self.prefix = settings.prefix(prefix)
        self.lease = settings.lease(lease)
        self.max_size = settings.max_size(max_size)
        self.source = wiring.calling_file(App)
        self.folder = settings.base_folder(self.source)  # where relative paths start
        self.broker = wiring.anchored(broker or settings.environment("BROKER"), self.folder)
        self.outbox = outbox or settings.environment("OUTBOX")
        self.spawn = settings.spawn() if spawn is None else spawn
        self.target: str | None = None  # `module:name`, where `source` does not lead to it
        self.defaults = Defaults()  # in a worker's child, it has that worker's tries
        self.orms: list[Orm] = []
        self.dependencies = Dependencies()
        self.dependency_overrides = self.dependencies.overrides
        self.registry = Registry()
        self.listeners = Listeners(self.registry)
        self.extensions: list[Extension] = []  # those that are not for one connection
        self.producer = Producer(
            self.connection,
            self.extensions,
            self.outboxes,
            extensions.framework_transaction,
            self.registry.carried,
        )
        self._signals = self.registry.signals = Signals(
            self.producer, self.connections, self.max_size
        )
        self.registry.connection = self.connection
        self.runner: Runner = DirectCalls(self)
        self.middleware: list[Middleware[Context]] = []  # around every job, outside its own
        self.schedules = schedules.Schedules()
        self._stand_in: Connection | None = None  # the test kit's, in place of every connection
        self.targets = wiring.targets(url, connections or {}, self.folder)
        self._connections: dict[str, Connection] = {}
        self._opening = threading.RLock()
        self._outboxes = wiring.Outboxes(self, self._opening)
        extensions.add_built_in_jobs(self)

    # Connections

    def connection(self, name: str | None = None) -> Connection:
        name = name or DEFAULT
        if name not in self.targets:
            raise self._unknown_connection(name)
        if self._stand_in is not None:
            return self._stand_in
        if name not in self._connections:
            with self._opening:
                if name not in self._connections:
                    self._connections[name] = self._open(name, self.targets[name])
        return self._connections[name]

    def _unknown_connection(self, name: str) -> ConfigurationError:
        known = ", ".join(self.targets)
        return ConfigurationError(f"There is no connection {name!r}. This App has {known}")

    def connections(self, name: str | None = None) -> list[Connection]:
        """The named connection, or all of them."""
        return list(dict.fromkeys(map(self.connection, [name] if name else self.targets)))

    def _open(self, name: str, target: str | Store | None) -> Connection:
        return wiring.open_connection(self, name, target)

    def outboxes(self, *, to_migrate: bool = False) -> "list[Outbox]":
        """One for each application database whose transactions an enqueue can join."""
        return self._outboxes.find(to_migrate=to_migrate)

    def instrument(self) -> None:
        """Report to OpenTelemetry and to Sentry, if the program has loaded their SDKs."""
        extensions.instrument(self)

    def worker(self, **flags: object) -> BlockWorker:
        """A worker for the length of a `with` or `async with` block, with the flags of `work`."""
        return BlockWorker(self, flags)

    def fake(self) -> "AbstractContextManager[FakeQueue]":
        """For tests: record enqueues instead of sending them to a store."""
        from jobkeel.app.fake import faking

        return faking(self)

    def override(self, provider: Provider, replacement: Provider) -> AbstractContextManager[None]:
        """For tests: within the block, `Depends(provider)` uses `replacement`."""
        return self.dependencies.override(provider, replacement)

    def prepare(self) -> None:
        """Called when a command or a worker's child has imported the App."""

    def complete(self, function: Callable[[], Awaitable[R]]) -> R:
        """Run an async job for a sync caller, who may be inside an event loop already."""
        return complete_in_thread(function)

    def migrate(self) -> int:
        """Bring every store to the present format, and return how many steps that took."""
        steps = sum(connection.migrate() for connection in self.connections())
        return steps + sum(outbox.migrate() for outbox in self.outboxes(to_migrate=True))

    def close(self) -> None:
        """Close idle connections. The App opens new ones if it is used again."""
        self.producer.close()
        for connection in self._connections.values():
            connection.close()
        self._outboxes.close()
        self.dependencies.close()

    # Declarations

    @overload
    def job(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[Options]
    ) -> AsyncJob[P, R]: ...

    @overload
    def job(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Job[P, R]: ...

    @overload
    def job(self, /, **options: Unpack[Options]) -> JobDecorator: ...

    def job(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[Options]
    ) -> object:
        """Make a function a job."""
        register = partial(self.registry.add, self, options=options)
        return register if function is None else register(function)

    def bulk(
        self, *, size: int = 100, wait: Duration = 0.5, **options: Unpack[Options]
    ) -> BulkDecorator:
        """Make a function of a list a job that is enqueued item by item."""
        add = partial(self.registry.add_bulk, self, options=options, size=size, wait=wait)
        return cast(BulkDecorator, add)

    @overload
    def step(
        self, function: Callable[P, R], /, *, name: str | None = None, key: KeySource | None = None
    ) -> Step[P, R]: ...

    @overload
    def step(
        self, /, *, name: str | None = None, key: KeySource | None = None
    ) -> Callable[[Callable[P, R]], Step[P, R]]: ...

    def step(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        key: KeySource | None = None,
    ) -> object:
        """Make a function a step. A job saves its result, and no later run calls it again."""
        define = partial(Step, self, name=name, key=key)
        return define if function is None else define(function)

    def carry(self, *variables: ContextVar[Any], type: Any = Any) -> None:
        """Store these variables at each enqueue, and set them again in the job.

        Their values must be plain JSON, or of the given `type`, which may be any annotation.
        """
        caller = sys._getframe(1)
        self.registry.carried.add(variables, type, (caller.f_code.co_filename, caller.f_lineno))

    def route(
        self, job: Job[..., Any] | str, *, queue: str | None = None, connection: str | None = None
    ) -> None:
        """Send a job, or the jobs whose names match a glob, to a queue or a connection."""
        if connection and connection not in self.targets:
            raise self._unknown_connection(connection)
        route = Route(None if queue is None else checks.queue_name(queue), connection)
        self.registry.add_route(job if isinstance(job, str) else job.name, route)

    def on_failure(self, hook: Hook) -> Hook:
        """Run `hook` as a durable job, with the job's info, whenever any job ends as failed."""
        self.registry.hooks.append(self.registry.add_hook(self, hook))
        self.registry.forget_templates()
        return hook

    def on(self, event: str) -> Callable[[L], L]:
        """Call a function, on a best-effort basis, with each `Event` of this kind."""

        def register(listener: L) -> L:
            self.listeners.add(event, listener)
            return listener

        return register

    def schedule(
        self,
        when: str | Duration,
        work: Enqueueable[Any],
        *,
        tz: str | tzinfo | None = None,
        missed: Missed = "latest",
        name: str | None = None,
    ) -> schedules.Schedule:
        """Enqueue `work` at each tick of a cron line (in UTC, unless `tz` says) or an interval."""
        schedule = schedules.define(when, enqueueables([work])[0], tz, missed, name)
        if self.registry.carried.variables:  # a tick has none set, so a key that needs one fails
            self.registry.carried.without().run(lambda: work.plan(PlanBuilder(work.sender)))
        self.schedules.add(schedule, is_named=name is not None)
        return schedule

    # Enqueueing

    def call(self, name: str, /, **arguments: Any) -> Call[Any]:
        """A call of the job with this name. If this program lacks it, arguments are plain JSON."""
        return by_name.call(self, name, arguments)

    def handle(self, job_id: str) -> Handle[Any]:
        """The handle of a stored job."""
        return by_name.handle(self, *self._find(job_id))

    ahandle = asyncify(handle)

    def enqueue_many(
        self, calls: Iterable[Enqueueable[H]], *, tx: object = None, **options: Unpack[CallOptions]
    ) -> list[H]:
        """Store all of them in one write, or none."""
        return self.producer.send(_with_defaults(calls, options), {}, tx)

    async def aenqueue_many(
        self, calls: Iterable[Enqueueable[H]], *, tx: object = None, **options: Unpack[CallOptions]
    ) -> list[H]:
        return await self.producer.asend(_with_defaults(calls, options), {}, tx, None, False)

    def chain(self, *steps: Enqueueable[Any], catch: Call[Any] | None = None) -> Chain:
        return Chain(self, steps, catch)

    def batch(
        self,
        members: Iterable[Enqueueable[Any]],
        *,
        name: str | None = None,
        then: Call[Any] | None = None,
        catch: Call[Any] | None = None,
        finally_: Call[Any] | None = None,
        cancel_on_failure: bool = False,
    ) -> Batch:
        callbacks = {"then": then, "catch": catch, "finally": finally_}
        return Batch(self, members, callbacks, name, cancel_on_failure)

    def add_to_batch(self, batch_id: str, members: Iterable[Enqueueable[Any]]) -> None:
        """Add members at once. A batch that has finished is reopened."""
        name = self.get_batch(batch_id).connection
        connection, added = self.producer.prepare(parts(members), {"connection": name})
        key = groups.BATCH + batch_id
        with self.producer.wrapped(added):
            connection.add_jobs(partial(submission.add_to_batch, key=key, added=added), added)
        if connection.inline:
            connection.inline.run_submitted(added)

    def erase(self, **filters: Unpack[Filters]) -> int:
        """Stop and delete the matching jobs, with every copy of their data. Return how many."""
        from jobkeel.client import erasing

        erasing.require_filter(filters)
        caller = running.get()
        selections = self._select(filters, tuple(State))
        return erasing.erase(selections, self.outboxes(), spared=caller.id if caller else "")

    aerase = asyncify(erase)

    def signal(
        self,
        job_id: str,
        name: str,
        value: object = None,
        *,
        tx: object = None,
        key: str | None = None,
    ) -> None:
        """Send a value to a job's `receive`. For 24 hours, the same `key` sends nothing more."""
        self._signals.send(Sent(job_id, name, value, key), tx)

    async def asignal(
        self,
        job_id: str,
        name: str,
        value: object = None,
        *,
        tx: object = None,
        key: str | None = None,
    ) -> None:
        await self._signals.asend(Sent(job_id, name, value, key), tx)

    amigrate = asyncify(migrate)
    aclose = asyncify(close)
    aadd_to_batch = asyncify(add_to_batch)


def _with_defaults(calls: Iterable[Enqueueable[H]], options: CallOptions) -> list[Enqueueable[H]]:
    listed = enqueueables(calls)
    return [call.with_defaults(options) for call in listed] if options else listed
