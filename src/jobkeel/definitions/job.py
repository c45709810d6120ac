"""A job, which is a function that can be enqueued."""

import functools
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.definitions import identity, pickling, wrappers
from jobkeel.definitions import options as option_rules
from jobkeel.definitions.call import Call
from jobkeel.definitions.calling import Caller, PassedByPosition
from jobkeel.definitions.enqueueable import Sender
from jobkeel.definitions.identity import Definition
from jobkeel.definitions.limits import (
    KeyMaker,
    KeySource,
    LimitOption,
    Rate,
    cost_maker,
    in_gate_order,
)
from jobkeel.definitions.options import CallOptions, JobOptions, Middleware, several
from jobkeel.errors import ConfigurationError, InvalidArguments
from jobkeel.handles.handles import Handle
from jobkeel.handles.info import JobInfo
from jobkeel.model import checks
from jobkeel.model.bulk_signature import ItemSignature
from jobkeel.model.encryption import has_keys, keyed_digests
from jobkeel.model.ids import digest
from jobkeel.model.lanes import LONGEST_PARAMETERS
from jobkeel.model.records import NULL, Bulk, Fair, Key, Limit, Record
from jobkeel.model.references import Orm
from jobkeel.model.signature import Arguments, Signature
from jobkeel.policy.keys import KEY

if TYPE_CHECKING:
    from jobkeel.definitions.registry import Registry
    from jobkeel.definitions.step import Step

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound="Callable[[JobInfo], object]")


class Runner(Protocol):
    def call_directly(self, job: "Job[..., Any]", args: Any, kwargs: dict[str, Any]) -> Any: ...

    def call_step(self, step: "Step[..., Any]", args: Any, kwargs: dict[str, Any]) -> Any: ...

    def current_failure(self) -> JobInfo | None: ...


class Owner(Protocol):
    """What a job needs of the App that it belongs to."""

    registry: "Registry"
    max_size: int
    orms: list[Orm]
    runner: Runner

    @property
    def producer(self) -> Sender: ...


class Job(Generic[P, R]):
    __name__ = identity.GuardedName()
    bulk_size, bulk_wait = 0, 0.0  # only a bulk job has others

    def __init__(
        self,
        app: Owner,
        function: Callable[P, Any],
        options: JobOptions[Any],
        definition: Definition,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.app = app
        self.function = function
        self.options = options
        self.definition = definition
        name = options.get("name") or identity.name_for(function)
        self.name = checks.name(name, "A job's name")
        try:
            option_rules.check(options)
        except ConfigurationError as error:
            raise ConfigurationError(f"{self.name}: {error}") from None
        identity.check(self.name, function)
        self.names = tuple(dict.fromkeys([self.name, *several(options.get("aliases", ()))]))
        self.is_async = wrappers.is_async(function)
        self.is_hook = False
        self.encrypted = options.get("encrypt", False)
        described = wrappers.stand_in(function)
        kind = ItemSignature if self.bulk_size else Signature
        self.signature = kind(self.name, described, secret=self.encrypted, orms=app.orms)
        self.caller = Caller(function, self.signature.parameters)
        listed = list(self.signature.parameters)
        if self.caller.is_decorated:
            listed.append(max(listed, key=len, default=""))  # one name may be stored twice
        if len(",".join(listed).encode()) > LONGEST_PARAMETERS:
            raise ConfigurationError(f"{self.name}: too many parameters. Group them in a dataclass")
        self.fail_on: tuple[type[BaseException], ...] = several(options.get("fail_on", ()))
        self.retry_on = option_rules.retry_on(options)
        self.middleware: tuple[Middleware[Any], ...] = several(options.get("middleware", ()))
        self.limits: tuple[LimitOption, ...] = several(options.get("limits", ()))
        self.limit_sources = {limit.source: limit for limit in self.limits}
        self.accepts = self.signature.accepts
        self._defaults: Arguments | None = None
        self.own_hooks: list[str] = []
        key_maker = functools.partial(
            KeyMaker,
            job=self.name,
            signature=self.signature,
            secret=self.encrypted,
            carried=app.registry.carried.variables,
        )
        self._limit_keys = [key_maker(limit.key) for limit in self.limits]
        debounce, unique = options.get("debounce"), options.get("unique", False)
        source = debounce.key if debounce else unique
        self.is_unique = unique is not False
        self._has_key = source is not False
        self._key = None if isinstance(source, bool) else key_maker(source)
        self._fair = None if (fair := options.get("fair")) is None else key_maker(fair)
        makers = [self._key, self._fair, *self._limit_keys]

        def cost_text(source: KeySource) -> KeyMaker:
            makers.append(maker := key_maker(source))
            return maker

        self._costs = {
            limit.source: cost_maker(limit, self.name, self.signature, cost_text)
            for limit in self.limits
            if isinstance(limit, Rate) and limit.cost is not None
        }
        self.keys_use_context = any(maker and maker.carried for maker in makers)

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reference_to(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.app.runner.call_directly(self, args, kwargs)
        return result

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> "Call[R]":
        """Check and encode the arguments, for an enqueue with options or for a workflow."""
        try:
            arguments = self.signature.bind(args, kwargs)
            if self.caller.is_decorated:
                arguments = self.caller.with_positions(arguments, len(args))
            return Call(self, arguments)
        except InvalidArguments as error:
            unknown = kwargs.keys() - self.signature.parameters.keys()
            if options := unknown & CallOptions.__annotations__.keys():
                cure = f"For an option, write .bind(...).enqueue({min(options)}=...)"
                raise InvalidArguments(f"{error}. {cure}") from None
            if self.caller.is_decorated and "missing a required" in str(error):
                cure = "If a decorator supplies it, give it a default, or use Depends"
                raise InvalidArguments(f"{error}. {cure}") from None
            raise

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return self.bind(*args, **kwargs).enqueue()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return await self.bind(*args, **kwargs).aenqueue()

    def on_failure(self, hook: Hook) -> Hook:
        """Run `hook` as a durable job, with this job's info, whenever this job ends as failed."""
        self.own_hooks.append(self.app.registry.add_hook(self.app, hook))
        self.forget_template()
        return hook

    @property
    def hooks(self) -> tuple[str, ...]:
        names = [] if self.is_hook else self.own_hooks + self.app.registry.hooks
        return tuple(dict.fromkeys(names))

    @functools.cached_property
    def template(self) -> tuple[Record, str | None]:
        """The record that each enqueue copies, cached for speed, and the routed connection."""
        self.app.registry.with_template.add(self)
        route = self.app.registry.route_for(self.name)
        record = Record(
            id="",
            name=self.name,
            args=NULL,
            queue=route.queue or self.options.get("queue", "default"),
            priority=self.options.get("priority", 0),
            delay=option_rules.default_delay(self.options),
            expiry=option_rules.expiry(self.options.get("expires")),
            keep=option_rules.keep(self.options),
            encrypted=self.encrypted,
            tags=option_rules.tags(self.options.get("tags", ())),
            hooks=self.hooks,
            sources="+".join(sorted(self.limit_sources)),
            fair=Fair() if self._fair else None,
            bulk=Bulk(self.bulk_size) if self.bulk_size else None,
        )
        return record, route.connection

    def forget_template(self) -> None:
        self.__dict__.pop("template", None)

    def add_keys(self, draft: Record, arguments: Arguments) -> Arguments | None:
        """Complete a draft with what depends on its arguments.

        Keys that use a carried variable are left for the enqueue. Then it returns the arguments
        to pass to `make_keys`, with those variables.
        """
        if type(arguments) is PassedByPosition:
            draft.parameters += f",{arguments.last}"
        if not (self._has_key or self.limits or self._fair):
            return None
        arguments = self._with_defaults(arguments)
        if self.keys_use_context:
            return arguments
        self.make_keys(draft, arguments)
        return None

    def make_keys(self, draft: Record, values: Arguments) -> None:
        """`values` are the arguments, and the carried variables if a key uses any."""
        draft.limits = self._limits_for(values)
        if self._fair and draft.fair:
            draft.fair = Fair(self.digests(self._fair(values))[0][:12], draft.fair.weight)
        if self._has_key:
            draft.key = self._key_for(values)

    def _key_for(self, values: Arguments) -> Key:
        if self._key:
            text = self._key(values)
        else:
            own = self.signature.parameters
            text = self.signature.canonical({n: v for n, v in values.items() if n in own})
        cells = [KEY + each for name in self.names for each in self.digests(name, text)]
        return self._key_record(cells[0], tuple(cells[1:]))

    def _with_defaults(self, arguments: Arguments) -> Arguments:
        if self._defaults is None:
            self._defaults = self._typed_defaults(arguments)
        return self._defaults | self.signature.as_they_arrive(arguments)

    def _limits_for(self, arguments: Arguments) -> tuple[Limit, ...]:
        pairs = zip(self.limits, self._limit_keys, strict=True)
        limits = [g for limit, key in pairs for g in self._gates(limit, key(arguments))]
        if self._costs:
            costs = {source: cost(arguments) for source, cost in self._costs.items()}
            limits = [replace(limit, cost=costs.get(limit.source)) for limit in limits]
        return in_gate_order(limits)

    def make_limits(self, arguments: Arguments | None, context: Raw = NULL) -> tuple[Limit, ...]:
        """For a stored job. Its arguments may be None if no key uses any."""
        return self._limits_for(self._stored_values(arguments, context))

    def make_unique_key(self, arguments: Arguments, context: Raw) -> Key:
        """For a stored job that was enqueued by name."""
        return self._key_for(self._stored_values(arguments, context))

    def _stored_values(self, arguments: Arguments | None, context: Raw) -> Arguments:
        values = {} if arguments is None else self._with_defaults(arguments)
        if self.keys_use_context:
            values = self.app.registry.carried.for_keys(context) | values
        return values

    def own_limits(self, record: Record) -> list[Limit]:
        """Those of a stored job's limits that this code has, with this code's settings."""
        found = []
        for limit in record.limits:
            if own := self.limit_sources.get(limit.source):
                count, seconds = own.settings()
                is_same = (count, seconds) == (limit.count, limit.seconds)
                found.append(limit if is_same else replace(limit, count=count, seconds=seconds))
        return found

    def digests(self, *parts: str) -> list[str]:
        """Digests of text made from its arguments: one for each key, if the job is encrypted."""
        plain = digest(*parts)
        is_secret = self.encrypted and (self.signature.parameters or self.keys_use_context)
        return keyed_digests(plain) if is_secret else [plain]

    def _gates(self, limit: LimitOption, key: str) -> list[Limit]:
        is_shared = self.app.registry.limits.may_be_secret(limit.kind, key)
        if is_shared and not has_keys():
            if not self.is_hook:
                raise ConfigurationError(
                    f"{self.name}: an encrypted job may share its limit {limit.key!r}, so this "
                    "process needs JOBKEEL_KEYS too"
                )
            is_shared = False  # an error here would keep the failure itself from being stored
        return limit.resolve(key, secret=self.encrypted, shared_with_secret=is_shared)

    def _typed_defaults(self, arguments: Arguments) -> Arguments:
        """The defaults as they would arrive if they were passed, beside any valid arguments."""
        defaults = self.signature.with_defaults({})
        for name in defaults.keys() - self.signature.models.keys():
            with suppress(InvalidArguments):  # a default need not fit its annotation
                data = self.signature.encode(arguments | {name: defaults[name]}, sys.maxsize)
                defaults[name] = self.signature.decode(data)[name]
        return defaults

    def _key_record(self, cell: str, other_cells: tuple[str, ...]) -> Key:
        if debounce := self.options.get("debounce"):
            wait, longest = debounce.settings()
            return Key("debounce", cell, longest, wait, other_cells)
        period = self.options.get("unique_for")
        lifetime = None if period is None else checks.seconds(period, "unique_for")
        return Key(self.options.get("unique_until", "finished"), cell, lifetime, 0.0, other_cells)


class AsyncJob(Job[P, R]):
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:  # type: ignore[override]
        result: Coroutine[Any, Any, R] = super().__call__(*args, **kwargs)  # type: ignore[assignment]
        return result
