"""Types for flags: counts, durations, sizes, ranges and lists of queues."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from jobkeel.errors import ConfigurationError
from jobkeel.model import checks

F = TypeVar("F", bound=Callable[..., Any])
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 2**20, "k": 2**10, "m": 2**20, "g": 2**30}


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ConfigurationError, ValueError) as error:
            self.fail(str(error), param, ctx)


def _duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d|)", text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a duration, such as 90, 1.5s, 10m, 2h or 7d")
    return checks.seconds(float(match[1]) * _SECONDS[match[2]], "A duration")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmg])(?:i?b)?)?", text.strip().lower())
    if match is None or float(match[1]) > 2**40:
        raise ValueError(f"{text!r:.80} is not a size, such as 256 (megabytes) or 2G")
    return int(float(match[1]) * _BYTES[match[2] or ""])


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?::(\d+))?", text.strip())
    if match is None or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= 1000:
        raise ValueError(f"{text!r} is not N or MIN:MAX, from 1 to 1,000")
    return int(match[1]), int(match[2] or match[1])


def _queues(text: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Names and, if any has one, weights."""
    parts = [part.partition("=") for part in text.split(",")]
    names = tuple(checks.queue_name(name.strip()) for name, _, _ in parts)
    if len(set(names)) < len(names):
        raise ValueError(f"{text!r} names a queue twice")
    if "=" not in text:
        return names, ()
    weights = [weight.strip() if sign else "1" for _, sign, weight in parts]
    if not all(weight.isdecimal() and int(weight) > 0 for weight in weights):
        raise ValueError(f"weights must be whole numbers above 0, as in mail=3,reports=1: {text!r}")
    return names, tuple(map(int, weights))


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.utcoffset() is None:
        raise ValueError(f"{text!r} has no time zone. Write it as in 2030-01-31T09:00+01:00")
    return moment


def joined(kind: Any) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], Any]:
    """A callback by which a repeated flag adds to the list, where click would keep the last."""
    return lambda context, flag, given: (
        kind.convert(",".join(given), flag, context) if given else None
    )


def count_option(flag: str, default: int, help: str | None = None) -> Callable[[F], F]:
    return click.option(flag, type=COUNT, default=default, show_default=True, help=help)


COUNT = click.IntRange(min=1)
PORT = click.IntRange(0, 65535)
MOMENT = Parsed("time", _moment)
QUEUE_NAMES = Parsed("queues", lambda text: [checks.queue_name(q.strip()) for q in text.split(",")])
DURATION = Parsed("duration", _duration)
DURATIONS = Parsed("durations", lambda text: [_duration(part) for part in text.split(",")])
SIZE = Parsed("size", _size)
RANGE = Parsed("n|min:max", _range)
QUEUES = Parsed("queues", _queues)
