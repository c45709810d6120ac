"""Limits, debouncing, and the keys that they are applied by."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from string import Formatter
from typing import ClassVar, Literal

from jobkeel.errors import ConfigurationError, InvalidArguments
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.ids import digest
from jobkeel.model.records import Limit
from jobkeel.model.signature import Arguments, Signature
from jobkeel.policy.gates import GATE

KeySource = str | Callable[..., object]
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class KeyMaker:
    """Makes a key from a call's arguments. A function gets those that it names."""

    def __init__(self, source: KeySource, job: str, signature: Signature) -> None:
        self._source = source
        self._job = job
        self._wanted: list[str] | None = None
        if isinstance(source, str):
            names = self._fields(source)
        elif callable(source):
            parameters = inspect.signature(source).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            names = [
                p.name for p in named if p.default is p.empty or p.name in signature.parameters
            ]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                self._wanted = names
        else:
            raise ConfigurationError(
                f"{job}: a key must be a template or a function, got {source!r}"
            )
        for name in names:
            if name not in signature.parameters:
                known = ", ".join(signature.parameters) or "none"
                raise ConfigurationError(
                    f"{job}: the key {source!r} uses {name!r}, which is not one of the job's "
                    f"arguments ({known})"
                )

    def _fields(self, template: str) -> list[str]:
        names, formatter = [], Formatter()
        try:
            for _, field, specification, conversion in formatter.parse(template):
                if field is not None:
                    formatter.convert_field("", conversion)
                    names += [re.split(r"[.\[]", field)[0], *self._fields(specification or "")]
        except ValueError as error:
            raise ConfigurationError(f"{self._job}: bad key {template!r}: {error}") from None
        return names

    def __call__(self, arguments: Arguments) -> str:
        source = self._source
        try:
            if isinstance(source, str):
                key = source.format_map(arguments)
            elif self._wanted is None:
                key = str(source(**arguments))
            else:
                key = str(source(**{name: arguments[name] for name in self._wanted}))
        except Exception as error:
            raise InvalidArguments(
                f"{self._job}: cannot make the key {source!r}: {error!r}"
            ) from error
        if _ADDRESS.search(key):
            raise InvalidArguments(
                f"{self._job}: the key {source!r} shows a memory address, which differs from "
                "process to process. Use a field, as in '{user.id}'"
            )
        return key


@dataclass(frozen=True)
class LimitOption:
    key: KeySource
    kind: ClassVar[Literal["concurrency", "breaker", "rate"]]

    def settings(self) -> tuple[int, float]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.settings()

    def resolve(self, key: str, *, secret: bool) -> Limit:
        label = "" if secret else key[:200].encode(errors="replace").decode()
        gate = GATE + digest(self.kind, key)
        return Limit(self.kind, gate, label, *self.settings(), fixed=key == self.key)


@dataclass(frozen=True)
class Concurrency(LimitOption):
    """At most `limit` jobs with this key run at once, in order of arrival."""

    limit: int = 1
    kind = "concurrency"

    def settings(self) -> tuple[int, float]:
        return checks.whole_number(self.limit, "Concurrency's limit", 1), 0.0


@dataclass(frozen=True)
class Rate(LimitOption):
    """At most `limit` jobs with this key start in any window of `per`."""

    limit: int
    per: Duration = 1.0
    kind = "rate"

    def settings(self) -> tuple[int, float]:
        per = checks.seconds(self.per, "Rate's per", positive=True)
        return checks.whole_number(self.limit, "Rate's limit", 1), per


@dataclass(frozen=True)
class Breaker(LimitOption):
    """After `failures` failed runs in a row, jobs with this key wait for `cooldown`.

    Then one runs as a trial. Its success lets the rest go; its failure starts another cooldown.
    """

    failures: int = 5
    cooldown: Duration = 60.0
    kind = "breaker"

    def settings(self) -> tuple[int, float]:
        cooldown = checks.seconds(self.cooldown, "Breaker's cooldown", positive=True)
        return checks.whole_number(self.failures, "Breaker's failures", 1), cooldown


@dataclass(frozen=True)
class Debounce:
    """One job for a burst of calls. It starts `wait` after the last, with the last arguments."""

    key: KeySource
    wait: Duration
    max_wait: Duration | None = None

    def __post_init__(self) -> None:
        wait, longest = self.settings()
        if longest is not None and longest < wait:
            raise ConfigurationError(
                f"Debounce's max_wait ({longest:g}) is below its wait ({wait:g})"
            )

    def settings(self) -> tuple[float, float | None]:
        wait = checks.seconds(self.wait, "Debounce's wait", positive=True)
        if self.max_wait is None:
            return wait, None
        return wait, checks.seconds(self.max_wait, "Debounce's max_wait")


def in_gate_order(limits: list[Limit]) -> tuple[Limit, ...]:
    """Of limits whose keys came out the same, the narrowest is kept."""
    if len(limits) < 2:
        return tuple(limits)
    distinct: dict[str, Limit] = {}
    for limit in sorted(limits, key=lambda limit: (limit.turn, limit.gate)):
        distinct.setdefault(limit.gate, limit)
    return tuple(distinct.values())
