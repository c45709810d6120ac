"""Limits, debouncing, and the keys that they are applied by."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Formatter
from types import CodeType
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from jobkeel.errors import ConfigurationError, InvalidArguments
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.encryption import keyed_digests
from jobkeel.model.ids import digest
from jobkeel.model.records import Limit
from jobkeel.model.signature import Arguments, Signature
from jobkeel.model.values.comparing import representative, stable_text
from jobkeel.policy.gates import GATE

KeySource = str | Callable[..., object]
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class _StableFormatter(Formatter):
    """Gives equal arguments one text in every process. A format spec gets the value as it is."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion is None:
            return value
        text = stable_text(value := representative(value))
        return text if text != format(value) else super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        kind: Any = type(value)
        if format_spec and kind.__format__ is not object.__format__:
            return format(value, format_spec)
        return format(stable_text(value), format_spec)


_FORMATTER = _StableFormatter()


class KeyMaker:
    """Makes a key from a call's arguments and carried variables. A function gets those it names."""

    def __init__(
        self,
        source: KeySource,
        job: str,
        signature: Signature,
        *,
        secret: bool,
        carried: Collection[str] = (),
    ) -> None:
        self._secret = secret
        self._source = source
        self._job = job
        self._wanted: list[str] | None = None
        if isinstance(source, str):
            names = self._fields(source)
        elif callable(source):
            parameters = inspect.signature(source).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            offered = {*signature.parameters, *carried}
            names = [p.name for p in named if p.default is p.empty or p.name in offered]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                self._wanted = names
        else:
            raise ConfigurationError(
                f"{job}: a key must be a template or a function, got {source!r}"
            )
        # An argument hides a carried variable of the same name.
        self.carried = [name for name in names if name not in signature.parameters]
        for name in self.carried:
            if name not in carried:
                known = ", ".join(signature.parameters) or "none"
                raise ConfigurationError(
                    f"{job}: the key {source!r} uses {name!r}, which is not one of the job's "
                    f"arguments ({known}). For a carried variable, call app.carry(...) first"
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
        for name in self.carried:
            if name not in arguments:
                raise InvalidArguments(
                    f"{self._job}: the key {source!r} uses the carried variable {name!r}, which "
                    "is not set. Set it before the enqueue, or give the ContextVar a default"
                )
        try:
            if isinstance(source, str):
                key = _FORMATTER.vformat(source, (), arguments)
            else:
                key = _FORMATTER.convert_field(self._call(source, arguments), "s")
        except Exception as error:
            if self._secret:  # the error may quote an argument, and its caller may store it
                raise InvalidArguments(
                    f"{self._job}: cannot make the key {source!r}: {type(error).__name__}"
                ) from None
            raise InvalidArguments(
                f"{self._job}: cannot make the key {source!r}: {error!r}"
            ) from error
        if _ADDRESS.search(key):
            raise InvalidArguments(
                f"{self._job}: the key {source!r} shows a memory address, which differs from "
                "process to process. Use a field, as in '{user.id}'"
            )
        return key

    def _call(self, function: Callable[..., object], arguments: Arguments) -> object:
        names = arguments if self._wanted is None else self._wanted
        return function(**{name: arguments[name] for name in names})


def cost_maker(
    rate: "Rate", job: str, signature: Signature, key_maker: Callable[[KeySource], KeyMaker]
) -> Callable[[Arguments], int]:
    source, names = rate.cost, list(signature.parameters)
    if callable(source) and len(names) == len(inspect.signature(source).parameters) == 1:
        as_text: KeyMaker = key_maker(lambda **arguments: source(arguments[names[0]]))
    else:
        as_text = key_maker(f"{{{source}}}" if isinstance(source, str) else source or "")

    def cost(arguments: Arguments) -> int:
        try:
            number = float(as_text(arguments))
        except ValueError:
            number = math.nan
        if not number >= 0:
            raise InvalidArguments(f"{job}: the cost {source!r} must be a number, 0 or more")
        if number > rate.limit:
            raise InvalidArguments(
                f"{job}: this call costs {number:,.0f}, so it can never fit the rate {rate.key!r} "
                f"of {rate.limit:,}. Split the work, or raise the rate"
            )
        return math.ceil(number)

    return cost


def _recipe(key: object) -> str:
    """Text that is the same in every process, and changes with a key function's code."""
    if isinstance(key, str):
        return key
    code = key if isinstance(key, CodeType) else getattr(key, "__code__", None)
    if code is None:
        return getattr(key, "__qualname__", type(key).__qualname__)
    constants = [_recipe(c) if isinstance(c, CodeType) else stable_text(c) for c in code.co_consts]
    return repr((code.co_code, code.co_names, code.co_varnames, constants))


@dataclass(frozen=True)
class LimitOption:
    key: KeySource
    kind: ClassVar[Literal["concurrency", "breaker", "rate"]]

    def settings(self) -> tuple[int, float]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.settings()

    @cached_property
    def uses_arguments(self) -> bool:
        if not isinstance(self.key, str):
            return bool(inspect.signature(self.key).parameters)
        return any(field is not None for _, field, _, _ in Formatter().parse(self.key))

    @property
    def needs_arguments(self) -> bool:
        return self.uses_arguments or getattr(self, "cost", None) is not None

    @property
    def is_exclusive(self) -> bool:
        return self.kind == "concurrency" and self.settings()[0] == 1

    @cached_property
    def source(self) -> str:
        """Names how its keys are made. A worker makes them again for a job that lacks this."""
        return digest(self.kind, str(self.is_exclusive), _recipe(self.key))[:6]

    def resolve(self, key: str, *, secret: bool, shared_with_secret: bool) -> list[Limit]:
        """The gates that a job with this key must pass.

        An encrypted job's key that comes from its arguments has only keyed gates. Any other key
        has a plain gate, and the keyed ones too if an encrypted job could have the same key.
        """
        label = "" if secret else key[:200].encode(errors="replace").decode()
        plain = digest(self.kind, key)
        if secret and self.uses_arguments:
            digests = keyed_digests(plain)
        else:
            digests = [plain, *keyed_digests(plain)] if shared_with_secret else [plain]
        count, seconds = self.settings()
        fixed = key == self.key
        source = self.source
        return [
            Limit(self.kind, GATE + each, label, count, seconds, fixed, source) for each in digests
        ]


@dataclass(frozen=True)
class Concurrency(LimitOption):
    """At most `limit` jobs with this key run at once, in order of arrival."""

    limit: int = 1
    kind = "concurrency"

    def settings(self) -> tuple[int, float]:
        return checks.whole_number(self.limit, "Concurrency's limit", 1), 0.0


@dataclass(frozen=True)
class Rate(LimitOption):
    """At most `limit` jobs with this key start in any window of `per`.

    With `cost`, an argument's name or a function of arguments, each job counts as that many.
    """

    limit: int
    per: Duration = 1.0
    cost: KeySource | None = None
    kind = "rate"

    @cached_property
    def source(self) -> str:
        plain = super().source
        return plain if self.cost is None else digest(plain, _recipe(self.cost))[:6]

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


class DeclaredLimits:
    """The limits of all an App's jobs."""

    def __init__(self) -> None:
        self._of_job: dict[str, Sequence[LimitOption]] = {}
        self._users: dict[tuple[str, KeySource], dict[str, LimitOption]] = {}
        self._secret_keys: dict[str, dict[re.Pattern[str], None]] = {}  # for each kind of limit

    def add(self, job: str, limits: Sequence[LimitOption], *, is_secret: bool) -> None:
        """Check a job's limits against the others', and let them replace its earlier ones."""
        known: dict[tuple[str, KeySource], tuple[str, LimitOption]] = {}
        for limit in limits:
            users = self._users.get((limit.kind, limit.key), {})
            rival = next((pair for pair in users.items() if pair[0] != job), (job, limit))
            owner, first = known.setdefault((limit.kind, limit.key), rival)
            if first.settings() != limit.settings():
                raise ConfigurationError(
                    f"{job}: the limit key {limit.key!r} has two settings: {limit} here and "
                    f"{first} on {owner}. Make them equal, or use another key"
                )
        for limit in self._of_job.get(job, ()):
            self._users[limit.kind, limit.key].pop(job, None)
        self._of_job[job] = limits
        for limit in limits:
            self._users.setdefault((limit.kind, limit.key), {})[job] = limit
            if is_secret and limit.uses_arguments:
                self._secret_keys.setdefault(limit.kind, {})[_pattern(limit.key)] = None

    def may_be_secret(self, kind: str, key: str) -> bool:
        """Whether an encrypted job could make this key from its arguments."""
        return any(pattern.fullmatch(key) for pattern in self._secret_keys.get(kind, ()))


def _pattern(source: KeySource) -> re.Pattern[str]:
    """Matches every key that starts and ends as the source's keys do."""
    if not isinstance(source, str):
        return re.compile(".*", re.DOTALL)
    pieces = [""]
    for text, field, _, _ in Formatter().parse(source):
        pieces[-1] += text
        if field is not None:
            pieces.append("")
    return re.compile(f"{re.escape(pieces[0])}.*{re.escape(pieces[-1])}", re.DOTALL)


def in_gate_order(limits: list[Limit]) -> tuple[Limit, ...]:
    """Narrowest first. Of limits whose keys came out the same, the narrowest is kept.

    A limit of 1 keeps a strict order unless the job may wait at another kind of limit before it.
    """
    distinct: dict[str, Limit] = {}
    in_turn = True
    for limit in sorted(limits, key=lambda limit: (limit.narrowness, limit.gate)):
        in_turn = in_turn and limit.is_exclusive
        distinct.setdefault(limit.gate, replace(limit, in_turn=True) if in_turn else limit)
    return tuple(distinct.values())
