"""Running one job's code, and turning whatever it does into an outcome."""

import traceback
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from types import CoroutineType
from typing import Any

from msgspec import Raw

from jobkeel.definitions.calling import afinish, finish, refuse_generator
from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import Fail, JobkeelError, Release, Skip
from jobkeel.handles.info import JobInfo
from jobkeel.handles.results import NewerResult
from jobkeel.model import checks
from jobkeel.model.encryption import seal, seal_text, unseal
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, ErrorRecord, Record
from jobkeel.model.references import ModelParameter
from jobkeel.model.signature import UnknownFields
from jobkeel.runtime.context import Context, Host, current, running
from jobkeel.runtime.context_managers import aenter, enter

LONGEST_MESSAGE, LONGEST_TRACEBACK = 2_000, 16_000
_NOTHING: dict[str, Any] = {}
_SUCCEEDED = Ending.SUCCEEDED  # before Python 3.12, looking up a member is slow
_PACKAGE = str(Path(__file__).parent.parent)


class Stopped(BaseException):
    """Raised in a job that must stop now. It is not an `Exception`, so few handlers catch it."""


def run(job: AnyJob, context: Context) -> Outcome:
    """Run a sync job. The caller sets `running`, and fills in the times."""
    final = True  # no retry can mend arguments that do not decode, or a bad result
    signature = job.signature
    try:
        arguments = context.arguments = _inputs(job, context.record)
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
        return _success(job, context, value)
    except BaseException as error:
        return _from_exception(job, context, error, final)


async def arun(job: AnyJob, context: Context) -> Outcome:
    final, signature = True, job.signature
    try:
        arguments = context.arguments = _inputs(job, context.record)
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
        return _success(job, context, value)
    except BaseException as error:
        return _from_exception(job, context, error, final)


def _wanted_models(
    job: AnyJob, arguments: dict[str, Any]
) -> Iterator[tuple[str, ModelParameter, list[Any]]]:
    for name, model in job.signature.models.items():
        if arguments.get(name) is not None:
            yield name, model, model.keys(arguments[name])


def _assemble(job: AnyJob, model: ModelParameter, keys: list[Any], found: list[Any]) -> object:
    for key, instance in zip(keys, found, strict=True):
        if instance is None:
            ending = Skip if job.options.get("on_missing") == "skip" else Fail
            raise ending(f"{model.model.__name__} {key} does not exist")
    return model.assemble(found)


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


def _inputs(job: AnyJob, record: Record) -> dict[str, Any]:
    """Set the carried variables, and return the arguments."""
    if record.context is not NULL:
        job.app.registry.carried.enter(record.context)
    return job.signature.decode(unseal(record.args, True) if record.encrypted else record.args)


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
    causes = _leaves(error)
    if newer := next((each for each in causes if isinstance(each, NewerResult)), None):
        return Outcome(Ending.RETURNED, unknown_fields=newer.paths)
    fatal: tuple[type[BaseException], ...] = (Fail, *job.fail_on)
    # In a group, an error outweighs a Release, and a Release outweighs a Skip.
    errors = [each for each in causes if not isinstance(each, Release | Skip)]
    releases = [each for each in causes if isinstance(each, Release)]
    if releases and not errors:
        try:
            outcome.delay = max(checks.seconds(each.delay, "Release's delay") for each in releases)
        except JobkeelError as wrong:
            error, errors, final = wrong, [wrong], True
        else:
            outcome.ending = Ending.RELEASED
            return outcome
    if not errors:
        outcome.ending = Ending.SKIPPED
    cause = next((each for each in errors if isinstance(each, fatal)), (errors or causes)[0])
    outcome.final = final or isinstance(cause, fatal) or isinstance(error, fatal)
    outcome.error = describe(error, secret=context.record.encrypted, cause=cause)
    return outcome


def _leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, however deeply it is nested, or the one that is no group."""
    leaves, pending = [], [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending += reversed(each.exceptions)
        else:
            leaves.append(each)
    return leaves


def describe(
    error: BaseException, *, secret: bool, cause: BaseException | None = None
) -> ErrorRecord:
    """The error as text that every store takes, whatever the exception does when it is shown.

    A group is named after `cause` or its first exception, and its traceback shows them all.
    """
    leaves = _leaves(error)
    cause = leaves[0] if cause is None else cause
    kind, message, trace = _shorten(type(cause).__name__, 200), "", ""
    try:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE) and frames.tb_next:
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        message = str(cause)
        if len(leaves) > 1:
            message = f"{message} (and {len(leaves) - 1} more)".lstrip()
    except BaseException:
        message = "(its message cannot be shown)"
    message, trace = _shorten(message, LONGEST_MESSAGE), _shorten(trace, LONGEST_TRACEBACK)
    if secret:
        try:
            message, trace = seal_text(message), seal_text(trace)
        except JobkeelError as problem:
            message, trace = str(problem), ""
    return ErrorRecord(kind, message, trace)


def _shorten(text: str, longest: int) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]}\n[...]\n{text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
