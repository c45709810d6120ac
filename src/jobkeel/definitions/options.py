"""The options of a job and of an enqueue, and their checks."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from typing import Any, Generic, Literal, TypedDict, TypeVar

from msgspec import Struct

from jobkeel.definitions.limits import Debounce, KeySource, LimitOption
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.records import DEFAULT_KEEP, Expiry, Fair, Record
from jobkeel.policy.retry import DEFAULT_TRIES, Retry, default_backoff

log = logging.getLogger("jobkeel")
DEFAULT_TIMEOUT = 3600.0
MOST_TAGS = 50
Backoff = Duration | Sequence[Duration] | Callable[[int], Duration]
ExceptionTypes = type[BaseException] | Sequence[type[BaseException]]
C = TypeVar("C")  # a running job's `Context`, which is in a higher layer
Middleware = Callable[[C], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


class JobOptions(TypedDict, Generic[C], total=False):
    name: str
    aliases: Sequence[str]
    queue: str
    priority: int
    delay: Duration | None
    expires: Duration | datetime | None
    tries: int | None
    backoff: Backoff
    retry_for: Duration | datetime | None
    retry_on: ExceptionTypes | None
    max_releases: int | None
    fail_on: ExceptionTypes
    timeout: Duration | None
    fail_on_timeout: bool
    keep: Duration
    unique: bool | KeySource
    unique_for: Duration | None
    unique_until: Literal["finished", "started"]
    debounce: Debounce | None
    limits: Sequence[LimitOption]
    fair: KeySource | None
    middleware: Sequence[Middleware[C]]
    tags: Sequence[str]
    on_missing: Literal["fail", "skip"]
    encrypt: bool
    http: bool


class CallOptions(TypedDict, total=False):
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    queue: str | None
    priority: int | None
    connection: str | None
    fair_weight: float | None
    tags: Sequence[str]


class Defaults(Struct, frozen=True):
    """A worker's flags. They apply where a job says nothing."""

    tries: int | None = DEFAULT_TRIES
    backoff: Sequence[float] | None = None
    timeout: float | None = DEFAULT_TIMEOUT


def several(value: Any) -> tuple[Any, ...]:
    """One item where a list is expected is taken as a list of one."""
    is_list = isinstance(value, Iterable) and not isinstance(value, str | type)
    return tuple(value) if is_list else (value,)


def _refuse_generator(option: str, value: object) -> None:
    """An option is read more than once, and a generator would be empty the second time."""
    if isinstance(value, Iterator):
        raise ConfigurationError(f"{option} takes a list, got a {type(value).__name__}")


def tags(values: Sequence[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(checks.name(tag, "A tag") for tag in several(values)))
    if len(distinct) > MOST_TAGS:
        raise ConfigurationError(f"A job can have {MOST_TAGS} tags, got {len(distinct)}")
    return distinct


def priority(value: int) -> int:
    return checks.whole_number(value, "priority", -(2**31))


def default_delay(options: JobOptions[Any]) -> float:
    given = options.get("delay")
    return 0 if given is None else checks.seconds(given, "delay")


def expiry(expires: Duration | datetime | None) -> Expiry | None:
    if isinstance(expires, datetime):
        return Expiry(at=checks.timestamp(expires, "expires"))
    return None if expires is None else Expiry(checks.seconds(expires, "expires", positive=True))


def retry_on(options: JobOptions[Any]) -> tuple[type[BaseException], ...] | None:
    """None if every exception is retried."""
    given = options.get("retry_on")
    return None if given is None else several(given)


def apply_call_options(draft: Record, options: CallOptions) -> None:
    if unknown := options.keys() - CallOptions.__annotations__.keys():
        raise ConfigurationError(f"Unknown enqueue option {min(unknown)!r}")
    delay, at = options.get("delay"), options.get("at")
    if delay is not None and at is not None:
        raise ConfigurationError("Give delay or at, not both")
    if delay is not None:
        draft.delay, draft.due = checks.seconds(delay, "delay"), 0.0
    if at is not None:
        draft.delay, draft.due = 0.0, checks.timestamp(at, "at")
    if (expires := options.get("expires")) is not None:
        draft.expiry = expiry(expires)
    if (queue := options.get("queue")) is not None:
        draft.queue = checks.queue_name(queue)
    if (rank := options.get("priority")) is not None:
        draft.priority = priority(rank)
    if (weight := options.get("fair_weight")) is not None:
        if (
            isinstance(weight, bool)
            or not isinstance(weight, int | float)
            or not 0.001 <= weight <= 1000
        ):
            raise ConfigurationError(f"fair_weight must be from 0.001 to 1000, got {weight!r}")
        draft.fair = Fair.weighted(draft.fair, weight)
    if "tags" in options:
        _refuse_generator("tags", options["tags"])
        draft.tags = tags(draft.tags + several(options["tags"]))


class BackoffFunction:
    """An app's own function. It may be slow, so a worker calls it in a thread of its own."""

    def __init__(self, function: Callable[[int], Duration]) -> None:
        self._function = function

    def __call__(self, failures: int) -> float:
        try:
            return checks.seconds(self._function(failures), "backoff")
        except BaseException:
            log.exception("A backoff function failed, so the default backoff is used")
            return default_backoff(failures)


def _backoff(option: Backoff | None) -> Callable[[int], float]:
    if option is None:
        return default_backoff
    if callable(option):
        return BackoffFunction(option)
    delays = [checks.seconds(delay, "backoff") for delay in several(option)]
    if not delays:
        raise ConfigurationError("backoff cannot be an empty list")
    return lambda failures: delays[min(failures, len(delays)) - 1]


def retry_policy(options: JobOptions[Any], defaults: Defaults) -> Retry:
    retry_for, releases = options.get("retry_for"), options.get("max_releases")
    tries = options.get("tries", defaults.tries if retry_for is None else None)
    period, deadline = checks.LONGEST, float("inf")
    if isinstance(retry_for, datetime):
        deadline = checks.timestamp(retry_for, "retry_for")
    elif retry_for is not None:
        period = checks.seconds(retry_for, "retry_for", positive=True)
    listed = retry_on(options)
    omits_timeouts = listed is not None and not issubclass(TimeoutError, listed)
    return Retry(
        tries=None if tries is None else checks.whole_number(tries, "tries", 1),
        backoff=_backoff(options.get("backoff", defaults.backoff)),
        period=period,
        deadline=deadline,
        max_releases=None if releases is None else checks.whole_number(releases, "max_releases", 0),
        fail_on_timeout=options.get("fail_on_timeout", omits_timeouts),
    )


def timeout(options: JobOptions[Any], defaults: Defaults) -> float | None:
    given = options.get("timeout", defaults.timeout)
    return None if given is None else checks.seconds(given, "timeout", positive=True)


def keep(options: JobOptions[Any]) -> float:
    return checks.seconds(options.get("keep", DEFAULT_KEEP), "keep")


def check(options: JobOptions[Any]) -> None:
    if unknown := options.keys() - JobOptions.__annotations__.keys():
        raise ConfigurationError(f"unknown option {min(unknown)!r}")
    for option, value in options.items():
        _refuse_generator(option, value)
    _check_exception_types("fail_on", several(options.get("fail_on", ())))
    _check_exception_types("retry_on", retry_on(options) or ())
    retry_policy(options, Defaults())
    default_delay(options)
    expiry(options.get("expires"))
    keep(options)
    priority(options.get("priority", 0))
    tags(options.get("tags", ()))
    checks.queue_name(options.get("queue", "default"))
    for alias in several(options.get("aliases", ())):
        checks.name(alias, "An alias")
    for flag in ("fail_on_timeout", "encrypt", "http"):
        if not isinstance(options.get(flag, False), bool):
            raise ConfigurationError(f"{flag} must be True or False, got {options.get(flag)!r}")
    if timeout(options, Defaults()) is None and options.get("fail_on_timeout"):
        raise ConfigurationError("fail_on_timeout needs a timeout")
    for limit in several(options.get("limits", ())):
        if not isinstance(limit, LimitOption):
            raise ConfigurationError(f"limits takes Concurrency, Rate and Breaker, got {limit!r}")
    if not all(map(callable, several(options.get("middleware", ())))):
        raise ConfigurationError("middleware takes functions that return a context manager")
    if options.get("on_missing", "fail") not in ("fail", "skip"):
        raise ConfigurationError(
            f"on_missing must be 'fail' or 'skip', got {options['on_missing']!r}"
        )
    _check_uniqueness(options)


def _check_exception_types(option: str, kinds: tuple[object, ...]) -> None:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ConfigurationError(f"{option} takes exception types, got {kind!r}")


def _check_uniqueness(options: JobOptions[Any]) -> None:
    debounce, until = options.get("debounce"), options.get("unique_until", "finished")
    if until not in ("finished", "started"):
        raise ConfigurationError(f"unique_until must be 'finished' or 'started', got {until!r}")
    if debounce is not None and not isinstance(debounce, Debounce):
        raise ConfigurationError(f"debounce takes Debounce(key, wait), got {debounce!r}")
    if options.get("unique", False) is False:
        if options.get("unique_for") is not None or until != "finished":
            raise ConfigurationError("unique_for and unique_until need unique")
    elif debounce is not None:
        raise ConfigurationError(
            "unique keeps the first call and debounce the last, so a job cannot have both"
        )
    elif (lifetime := options.get("unique_for")) is not None:
        checks.seconds(lifetime, "unique_for", positive=True)
