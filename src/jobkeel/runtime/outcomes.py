"""Turning what a job returned or raised into an outcome."""

from msgspec import Raw

from jobkeel.definitions.calling import refuse_generator
from jobkeel.definitions.registry import AnyJob
from jobkeel.errors import Fail, JobkeelError, Release, Retry, Skip
from jobkeel.handles.results import NewerResult
from jobkeel.model import checks
from jobkeel.model.encryption import seal
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.model.signature import UnknownFields
from jobkeel.runtime.context import Context
from jobkeel.runtime.failures import describe, leaves_of

_SUCCEEDED = Ending.SUCCEEDED  # before Python 3.12, looking up a member is slow


def success(job: AnyJob, context: Context, value: object) -> Outcome:
    outcome, is_secret = Outcome(_SUCCEEDED), context.record.encrypted
    if value is not None or is_secret or not job.signature.may_return_none:
        refuse_generator(job.name, value)
        data = job.signature.encode_result(value, context.app.max_size)
        outcome.result = seal(data) if is_secret else Raw(data)
    outcome.progress, outcome.additions = context.latest_progress, context.additions
    return outcome


def from_exception(job: AnyJob, context: Context, error: BaseException, final: bool) -> Outcome:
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
