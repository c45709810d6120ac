"""Running one job's code, and turning whatever it does into an outcome."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial
from types import CoroutineType
from typing import Any

from msgspec import Raw

from jobkeel.definitions.calling import afinish, finish, refuse_generator
from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.definitions.registry import AnyJob
from jobkeel.definitions.step import AnyStep
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import Fail, InvalidResult, JobkeelError, Release, Retry, Skip
from jobkeel.handles.info import JobInfo
from jobkeel.handles.results import NewerResult
from jobkeel.model import checks
from jobkeel.model.encryption import seal, unseal
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, Record
from jobkeel.model.references import ModelParameter
from jobkeel.model.signature import Dependency, UnknownFields
from jobkeel.runtime.context import Context, Host, current, running
from jobkeel.runtime.context_managers import aenter, enter
from jobkeel.runtime.failures import describe, leaves_of
from jobkeel.runtime.steps.effects import aperform, perform
from jobkeel.runtime.steps.run import inside_step

_NOTHING: dict[str, Any] = {}
_SUCCEEDED = Ending.SUCCEEDED  # before Python 3.12, looking up a member is slow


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
        outcome = (_bulk_outcome if job.bulk_size else _success)(job, context, value)
    except BaseException as error:
        outcome = _from_exception(job, context, error, final)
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
        outcome = (_bulk_outcome if job.bulk_size else _success)(job, context, value)
    except BaseException as error:
        outcome = _from_exception(job, context, error, final)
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
    if not job.bulk_size:
        return job.signature.decode(unseal(record.args, True) if record.encrypted else record.args)
    inside_step.set(True)  # its jobs may meet again in other calls, so nothing can be saved
    [name], records = job.signature.parameters, (record, *context.others)
    return {name: [job.signature.decode(unseal(r.args, r.encrypted))[name] for r in records]}


def _bulk_outcome(job: AnyJob, context: Context, values: object) -> Outcome:
    """An exception among the results is that item's alone."""
    records = (context.record, *context.others)
    values = [None] * len(records) if values is None else values
    if not isinstance(values, list | tuple) or len(values) != len(records):
        got = len(values) if isinstance(values, list | tuple) else type(values).__name__
        raise InvalidResult(f"{job.name}: expected a list of {len(records)} result(s), got {got}")
    outcomes = []
    for record, value in zip(records, values, strict=True):
        own = Context(context.app, record, context.connection)
        own.arguments = context.arguments
        if isinstance(value, Exception):
            outcomes.append(_from_exception(job, own, value, final=False))
            continue
        try:
            outcomes.append(_success(job, own, value))
        except InvalidResult as error:
            outcomes.append(_from_exception(job, own, error, final=True))
    outcomes[0].others = tuple(outcomes[1:])
    return outcomes[0]


def _success(job: AnyJob, context: Context, value: object) -> Outcome:
    outcome, is_secret = Outcome(_SUCCEEDED), context.record.encrypted
    if value is not None or is_secret or not job.signature.may_return_none:
        refuse_generator(job.name, value)
        data = job.signature.encode_result(value, context.app.max_size)
        outcome.result = seal(data) if is_secret else Raw(data)
    outcome.progress, outcome.additions = context.latest_progress, context.additions
    return outcome


def _from_exception(job: AnyJob, context: Context, error: BaseException, final: bool) -> Outcome:
    if isinstance(error, UnknownFields) and context.arguments is None:
        return Outcome(Ending.RETURNED, unknown_fields=error.paths)
    outcome = Outcome(Ending.FAILED, progress=context.latest_progress)
    causes = leaves_of(error)
    if newer := next((each for each in causes if isinstance(each, NewerResult)), None):
        return Outcome(Ending.RETURNED, unknown_fields=newer.paths)
    # In a group, an error outweighs a Release, and a Release outweighs a Skip.
    errors = [each for each in causes if not isinstance(each, Release | Skip)]
    releases = [each for each in causes if isinstance(each, Release)]
    delays = [each.delay for each in errors if isinstance(each, Retry) and each.delay is not None]
    try:
        if releases and not errors:
            outcome.delay = max(checks.seconds(each.delay, "Release's delay") for each in releases)
            outcome.ending = Ending.RELEASED
            return outcome
        if delays:
            outcome.delay = max(checks.seconds(delay, "Retry's delay") for delay in delays)
            outcome.has_delay = True
    except JobkeelError as wrong:
        error, errors, final = wrong, [wrong], True
    if not errors:
        outcome.ending = Ending.SKIPPED
    fatal = [each for each in errors if _is_fatal(job, each)]
    is_fatal_group = isinstance(error, BaseExceptionGroup) and isinstance(error, job.fail_on)
    outcome.final = final or bool(fatal) or is_fatal_group
    cause = (fatal or errors or causes)[0]
    if isinstance(cause, Retry) and (handled := _handled_by(cause)):
        error, cause = handled if error is cause else error, leaves_of(handled)[0]
    outcome.error = describe(error, secret=context.record.encrypted, cause=cause)
    if errors and context.on_error is not None:
        context.on_error(error, outcome)
    return outcome


def _is_fatal(job: AnyJob, error: BaseException) -> bool:
    if isinstance(error, Retry):
        return False
    if isinstance(error, (Fail, *job.fail_on)):
        return True
    return job.retry_on is not None and not isinstance(error, job.retry_on)


def _handled_by(retry: Retry) -> BaseException | None:
    """The exception that the job answered with `Retry`. It says more, so it is the one stored."""
    return retry.__cause__ if retry.__suppress_context__ else retry.__context__
