"""The library's errors, and the exceptions with which a job chooses its own ending."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any


class JobkeelError(Exception):
    """The base of every error that jobkeel raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the class with `args`, which not every subclass's constructor takes.
        return _rebuild, (type(self), self.args), vars(self)


def _rebuild(kind: type[JobkeelError], args: tuple[object, ...]) -> JobkeelError:
    error = kind.__new__(kind)
    error.args = args
    return error


class ConfigurationError(JobkeelError, ValueError):
    """A URL, setting, option or definition is wrong."""


class MissingExtra(ConfigurationError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. Run: pip install 'jobkeel[{extra}]'"
        )


@contextmanager
def needing_extra(feature: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("jobkeel"):
            raise
        raise MissingExtra(feature, extra) from error


class InvalidArguments(JobkeelError, TypeError):
    """A job's arguments do not fit its signature, or cannot be stored faithfully."""


class InvalidResult(JobkeelError, TypeError):
    """A job's result does not fit its annotation, or cannot be stored faithfully."""


class KeyReused(JobkeelError):
    """An idempotency key came again with another request."""


class JobNotFound(JobkeelError, LookupError):
    """No job has this id."""


class BatchNotFound(JobkeelError, LookupError):
    """No batch has this id."""


class WrongState(JobkeelError):
    """The job's state does not allow what was asked."""


class JobFailed(JobkeelError):
    """The job ended without a result. `info` is its `JobInfo`."""

    def __init__(self, message: str, info: Any = None) -> None:
        super().__init__(message)
        self.info = info

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        try:
            pickle.dumps(self.info)
        except pickle.PicklingError:  # its job cannot be imported, so only the message is pickled
            return type(self), self.args
        return super().__reduce__()


class IncompleteSearch(JobkeelError):
    """Some encrypted jobs could not be searched. All the others were.

    `found` is what the call would have returned for those: the jobs, or how many it acted on.
    """

    def __init__(self, unsearched: int, found: Any) -> None:
        super().__init__(unsearched, found)
        self.unsearched, self.found = unsearched, found

    def __str__(self) -> str:
        matched = (
            f"{len(self.found):,} matched"
            if isinstance(self.found, list)
            else f"it was done to {self.found:,}"
        )
        return (
            f"No key in JOBKEEL_KEYS decrypts {self.unsearched:,} of the jobs, so they were not "
            f"searched. Of the others, {matched}. Set the key, or filter by name or queue too"
        )


class ResultTimeout(JobkeelError, TimeoutError):
    """The job had not ended when the caller stopped waiting."""


class StoreError(JobkeelError):
    """The store refused an operation."""


class StoreUnavailable(StoreError):
    """The store did not answer. A write may or may not have taken effect."""


class StoreFull(StoreUnavailable):
    """The store has no room for a write."""


class SchemaError(StoreError):
    """The store's format is missing, older or newer than this code's."""


class Conflict(StoreError):
    """Something that a commit depends on changed first, so the commit had no effect."""


class Fail(JobkeelError):
    """Raise in a job to fail it with no retry."""


class Skip(JobkeelError):
    """Raise in a job to end it as skipped. Its chain goes on."""


class Release(JobkeelError):
    """Raise in a job to put it back for `delay`. It spends no try."""

    def __init__(self, delay: float | timedelta = 0) -> None:
        super().__init__(delay)
        self.delay = delay


class Retry(JobkeelError):
    """Raise in a job to spend a try and run again after `delay`, or else after its backoff."""

    def __init__(self, delay: float | timedelta | None = None) -> None:
        super().__init__(delay)
        self.delay = delay

    def __str__(self) -> str:
        return "the job asked for another try"


class StepChanged(Fail):
    """A step that is saved was reached with other arguments, or its result no longer fits."""


class StepFailed(JobkeelError):
    """Stands in for a step's saved exception, where that cannot be made again."""


class SignalTimeout(JobkeelError, TimeoutError):
    """No signal came within the timeout of a `receive`."""
