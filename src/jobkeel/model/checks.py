"""Checks on the durations, moments and names that users pass."""

import time
from datetime import datetime, timedelta

from jobkeel.errors import ConfigurationError

Duration = float | timedelta
LONGEST = 1000 * 365 * 86400.0  # keeps every stored time within what datetime can show


def seconds(value: Duration, what: str, *, positive: bool = False) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ConfigurationError(f"{what} must be seconds or a timedelta, got {value!r}")
    if not 0 <= number <= LONGEST or (positive and number == 0):
        least = "above 0" if positive else "0 or more"
        raise ConfigurationError(f"{what} must be {least} and under 1,000 years, got {value!r}")
    return float(number)


def timestamp(moment: datetime, what: str) -> float:
    if not isinstance(moment, datetime):
        raise ConfigurationError(f"{what} must be a datetime, got {moment!r}")
    if moment.utcoffset() is None:
        raise ConfigurationError(
            f"{what} is a naive datetime ({moment}). Give it a time zone, such as tzinfo=UTC"
        )
    number = moment.timestamp()
    if abs(number - time.time()) > LONGEST:
        raise ConfigurationError(f"{what} must be within 1,000 years of now, got {moment}")
    return number


def whole_number(value: int, what: str, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ConfigurationError(
            f"{what} must be a whole number from {least:,} to {most:,}, got {value!r}"
        )
    return value


def is_name(value: object, longest: int = 200) -> bool:
    """Whether every store can index `value`, and a terminal can show it."""
    return isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= longest


def name(value: str, what: str, longest: int = 200) -> str:
    if not is_name(value, longest):
        raise ConfigurationError(
            f"{what} must be printable text of 1 to {longest} bytes, got {value!r:.80}"
        )
    return value


def queue_name(value: str) -> str:
    if set(name(value, "A queue name", 100)) & {",", "="} or value != value.strip():
        raise ConfigurationError(
            f"A queue name cannot hold ',' or '=', or start or end with a space, got {value!r}"
        )
    return value
