"""Exceptions as a store keeps them, and those with which jobkeel ends a run."""

import traceback
from pathlib import Path

from jobkeel.errors import JobkeelError
from jobkeel.model.encryption import seal_text
from jobkeel.model.records import ErrorRecord

LONGEST_MESSAGE, LONGEST_TRACEBACK = 2_000, 16_000
_PACKAGE = str(Path(__file__).parent.parent)


class NotInJob(JobkeelError, LookupError):
    """`current()` was called where no job is running."""


class Stopped(BaseException):
    """Raised in a job that must stop now. It is not an `Exception`, so few handlers catch it."""


class Suspended(BaseException):
    """Ends a run at a step or a wait. A later run goes on from there."""


def leaves_of(error: BaseException) -> list[BaseException]:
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
    leaves = leaves_of(error)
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
