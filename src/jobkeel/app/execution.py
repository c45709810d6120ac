"""Running one job's code, and turning whatever it does into an outcome."""

import traceback
from collections.abc import Awaitable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
)
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw

from jobkeel.app.context import Context, correlation_id, running
from jobkeel.encryption import seal, seal_text, unseal
from jobkeel.errors import Fail, JobkeelError, Release, Skip
from jobkeel.model import checks
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, ErrorRecord, Record

if TYPE_CHECKING:
    from asyncio import Runner

    from jobkeel.app.job import Job

T = TypeVar("T")
LONGEST_MESSAGE, LONGEST_TRACEBACK = 2_000, 16_000
_PACKAGE = str(Path(__file__).parent.parent)


class Stopped(BaseException):
    """Raised in a job that must stop now. It is not an `Exception`, so few handlers catch it."""


def run(job: "Job[..., Any]", context: Context) -> Outcome:
    """Run a sync job. The caller sets `running`, and fills in the times."""
    final = True  # arguments that do not decode, or a result that does not encode, never will
    try:
        arguments = context.arguments = _arguments(job, context.record)
        final = False
        if job.middleware or job.app.middleware:
            value = None
            with ExitStack() as stack:
                for middleware in (*job.app.middleware, *job.middleware):
                    enter(stack, middleware(context))
                value = job.signature.call(job.function, arguments)
        else:
            value = job.signature.call(job.function, arguments)
        final = True
        return _success(job, context, value)
    except BaseException as error:
        return _from_exception(job, context, error, final)


async def arun(job: "Job[..., Any]", context: Context) -> Outcome:
    final = True
    try:
        arguments = context.arguments = _arguments(job, context.record)
        final, value = False, None
        async with AsyncExitStack() as stack:
            for middleware in (*job.app.middleware, *job.middleware):
                await aenter(stack, middleware(context))
            value = await job.signature.call(job.function, arguments)
        final = True
        return _success(job, context, value)
    except BaseException as error:
        return _from_exception(job, context, error, final)


def enter_context(context: Context) -> None:
    running.set(context)
    correlation_id.set(context.record.correlation_id)


def call_directly(job: "Job[..., Any]", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the job as a plain function. Outside any job, `current()` gives it a blank context."""
    if not job.is_async:
        with _some_context(job):
            return job.function(*args, **kwargs)
    coroutine = job.function(*args, **kwargs)

    async def within_context() -> Any:
        with _some_context(job):
            return await coroutine

    return within_context()


@contextmanager
def _some_context(job: "Job[..., Any]") -> Iterator[None]:
    token = running.set(running.get() or Context(job.app, Record("", job.name, NULL), "default"))
    try:
        yield
    finally:
        running.reset(token)


def enter(
    stack: ExitStack, manager: AbstractContextManager[T] | AbstractAsyncContextManager[T]
) -> T:
    """Enter a context manager in sync code. An async one gets a loop of its own."""
    if isinstance(manager, AbstractContextManager):
        entered: T = stack.enter_context(manager)
        return entered
    from asyncio import Runner

    runner = stack.enter_context(Runner())
    value = _complete(runner, manager.__aenter__())
    stack.push(lambda *exception: _complete(runner, manager.__aexit__(*exception)))
    return value


def _complete(runner: "Runner", awaitable: Awaitable[T]) -> T:
    async def wait() -> T:
        return await awaitable

    return runner.run(wait())


async def aenter(
    stack: AsyncExitStack, manager: AbstractContextManager[T] | AbstractAsyncContextManager[T]
) -> T:
    if isinstance(manager, AbstractAsyncContextManager):
        entered: T = await stack.enter_async_context(manager)
        return entered
    return stack.enter_context(manager)


def _arguments(job: "Job[..., Any]", record: Record) -> dict[str, Any]:
    return job.signature.decode(unseal(record.args, True) if record.encrypted else record.args)


def _success(job: "Job[..., Any]", context: Context, value: object) -> Outcome:
    data = job.signature.encode_result(value, job.app.max_size)
    outcome = Outcome(Ending.SUCCEEDED)
    outcome.result = seal(data) if context.record.encrypted else Raw(data)
    outcome.progress, outcome.additions = context.latest_progress, context.additions
    return outcome


def _from_exception(
    job: "Job[..., Any]", context: Context, error: BaseException, final: bool
) -> Outcome:
    outcome = Outcome(Ending.FAILED, progress=context.latest_progress)
    if isinstance(error, Release):
        try:
            outcome.delay = checks.seconds(error.delay, "Release's delay")
        except JobkeelError as wrong:
            error, final = wrong, True
        else:
            outcome.ending = Ending.RELEASED
            return outcome
    if isinstance(error, Skip):
        outcome.ending = Ending.SKIPPED
    outcome.final = final or isinstance(error, (Fail, *job.fail_on))
    outcome.error = describe(error, secret=context.record.encrypted)
    return outcome


def describe(error: BaseException, *, secret: bool) -> ErrorRecord:
    """The error as text that every store takes, whatever the exception does when it is shown."""
    kind, message, trace = _shorten(type(error).__name__, 200), "", ""
    try:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE) and frames.tb_next:
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        message = str(error)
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
