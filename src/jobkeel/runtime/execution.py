"""Running one job's code, and turning whatever it does into an outcome."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial
from types import CoroutineType
from typing import Any

from jobkeel.definitions.calling import afinish, finish
from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.definitions.registry import AnyJob
from jobkeel.definitions.step import AnyStep
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import Fail, Skip
from jobkeel.handles.info import JobInfo
from jobkeel.model.encryption import unseal
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Record
from jobkeel.model.references import ModelParameter
from jobkeel.model.signature import Dependency
from jobkeel.runtime import bulk_runs
from jobkeel.runtime.context import Context, Host, current, running
from jobkeel.runtime.context_managers import aenter, enter
from jobkeel.runtime.outcomes import from_exception, success
from jobkeel.runtime.steps.effects import aperform, perform

_NOTHING: dict[str, Any] = {}


def run(job: AnyJob, context: Context) -> Outcome:
    """Run a sync job. The caller sets `running`, and fills in the times."""
    final = True  # no retry can mend arguments that do not decode, or a bad result
    signature = job.signature
    try:
        arguments = context.arguments = _inputs(job, context)
        final, value = False, None
        if job.middleware or context.app.middleware or signature.dependencies or signature.models:
            with ExitStack() as stack:
                for middleware in context.app.middleware:
                    enter(stack, middleware(context))
                for name, model, keys in _wanted_models(job, arguments):
                    found = model.orm.load(model.model, keys)
                    arguments[name] = _assemble(job, model, keys, found)
                for middleware in job.middleware:
                    enter(stack, middleware(context))
                injected = context.app.dependencies.resolve(signature.dependencies, stack, {})
                value = job.caller.call(arguments, injected, context.record.parameters)
                value = None if value is None else finish(value)
        else:
            value = job.caller.call(arguments, _NOTHING, context.record.parameters)
            value = None if value is None else finish(value)
        final = True
        outcome = (bulk_runs.outcome if job.bulk_size else success)(job, context, value)
    except BaseException as error:
        outcome = from_exception(job, context, error, final)
    return outcome if context.durable is None else perform(context.durable.end(outcome))


async def arun(job: AnyJob, context: Context) -> Outcome:
    final, signature = True, job.signature
    try:
        arguments = context.arguments = _inputs(job, context)
        final, value = False, None
        if job.middleware or context.app.middleware or signature.dependencies or signature.models:
            async with AsyncExitStack() as stack:
                for middleware in context.app.middleware:
                    await aenter(stack, middleware(context))
                for name, model, keys in _wanted_models(job, arguments):
                    found = await model.orm.aload(model.model, keys)
                    arguments[name] = _assemble(job, model, keys, found)
                for middleware in job.middleware:
                    await aenter(stack, middleware(context))
                injected = await context.app.dependencies.aresolve(
                    signature.dependencies, stack, {}
                )
                value = await afinish(
                    job.caller.call(arguments, injected, context.record.parameters)
                )
        else:
            value = await afinish(job.caller.call(arguments, _NOTHING, context.record.parameters))
        final = True
        outcome = (bulk_runs.outcome if job.bulk_size else success)(job, context, value)
    except BaseException as error:
        outcome = from_exception(job, context, error, final)
    if context.durable is not None:
        return await aperform(context.durable.end(outcome))
    return outcome


def _wanted_models(
    job: AnyJob, arguments: dict[str, Any]
) -> Iterator[tuple[str, ModelParameter, list[Any]]]:
    for name, model in job.signature.models.items():
        if arguments.get(name) is not None:
            value = arguments[name]
            items = value if job.bulk_size else [value]
            yield name, model, [key for item in items for key in model.keys(item)]


def _assemble(job: AnyJob, model: ModelParameter, keys: list[Any], found: list[Any]) -> object:
    for key, instance in zip(keys, found, strict=True):
        if instance is None:
            ending = Skip if job.options.get("on_missing") == "skip" else Fail
            raise ending(f"{model.model.__name__} {key} does not exist")
    return found if job.bulk_size else model.assemble(found)


def enter_context(context: Context) -> None:
    running.set(context)
    if correlation_id.get() != context.record.correlation_id:
        correlation_id.set(context.record.correlation_id)


class DirectCalls:
    """Runs jobs that a program calls as plain functions."""

    def __init__(self, app: Host) -> None:
        self._app = app

    def current_failure(self) -> JobInfo | None:
        return current().failure

    def call_directly(self, job: AnyJob, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Outside any job, `current()` gives it a blank context."""
        needs = {
            name: need for name, need in job.signature.dependencies.items() if name not in kwargs
        }
        if not job.is_async:
            with self._some_context(job), ExitStack() as stack:
                value = job.function(
                    *args, **kwargs, **self._app.dependencies.resolve(needs, stack, {})
                )
                if not isinstance(value, CoroutineType):
                    return value
                return self._await_later(job, value, stack.pop_all())

        async def within_context() -> Any:
            with self._some_context(job):
                async with AsyncExitStack() as stack:
                    injected = await self._app.dependencies.aresolve(needs, stack, {})
                    return await job.function(*args, **kwargs, **injected)

        return within_context()

    def call_step(self, step: AnyStep, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        invoke = partial(step.function, *args, **kwargs)
        if needs := step.signature.dependencies:
            needs = {name: need for name, need in needs.items() if name not in kwargs}
            invoke = partial(self._ainject if step.is_async else self._inject, invoke, needs)
        context = running.get()
        return invoke() if context is None else context.call_step(step, args, kwargs, invoke)

    def _inject(self, function: Callable[..., Any], needs: dict[str, Dependency]) -> Any:
        with ExitStack() as stack:
            return function(**self._app.dependencies.resolve(needs, stack, {}))

    async def _ainject(self, function: Callable[..., Any], needs: dict[str, Dependency]) -> Any:
        async with AsyncExitStack() as stack:
            return await function(**await self._app.dependencies.aresolve(needs, stack, {}))

    async def _await_later(self, job: AnyJob, coroutine: Awaitable[Any], stack: ExitStack) -> Any:
        """Keep a sync job's context and dependencies for the coroutine that it returned."""
        with self._some_context(job), stack:
            return await coroutine

    @contextmanager
    def _some_context(self, job: AnyJob) -> Iterator[None]:
        token = running.set(
            running.get() or Context(self._app, Record("", job.name, NULL), DEFAULT)
        )
        try:
            yield
        finally:
            running.reset(token)


def _inputs(job: AnyJob, context: Context) -> dict[str, Any]:
    """Set the carried variables, and return the arguments."""
    record = context.record
    if record.context is not NULL:
        job.app.registry.carried.enter(record.context)
    if job.bulk_size:
        return bulk_runs.arguments(job, context)
    return job.signature.decode(unseal(record.args, True) if record.encrypted else record.args)
