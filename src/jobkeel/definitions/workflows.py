"""Chains and batches, before they are enqueued."""

import copy
from collections.abc import Iterable
from typing import Any, Literal, Self, TypeVar, Unpack, cast

from jobkeel.definitions.call import Call
from jobkeel.definitions.enqueueable import Enqueueable, PlanBuilder, enqueueables
from jobkeel.definitions.job import Owner
from jobkeel.definitions.options import CallOptions, apply_call_options, several, tags
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.handles.handles import BatchHandle, ChainHandle
from jobkeel.model import checks
from jobkeel.model.plans import Inherited, Receipt, Workflow
from jobkeel.model.records import NULL, Record

H = TypeVar("H")
Parts = Iterable[Enqueueable[Any]]
MOST_STEPS = 10_000
DEEPEST = 20


def parts(items: Parts) -> list[Enqueueable[Any]]:
    listed = enqueueables(items)
    for item in listed:
        if isinstance(item, Call) and item.job.options.get("debounce"):
            raise ConfigurationError(
                f"{item.job.name} is debounced, so a later call could replace it. "
                "It cannot be part of a chain or a batch."
            )
    return listed


class Composite(Enqueueable[H]):
    kind: Literal["chain", "batch"]
    name: str | None = None
    cancel_on_failure = False

    def __init__(self, app: Owner, members: Parts, callbacks: dict[str, Call[Any] | None]) -> None:
        self.sender, self._registry = app.producer, app.registry
        self.options: CallOptions = {}
        self.members = parts(members)
        self.callbacks = {
            occasion: call for occasion, call in callbacks.items() if call is not None
        }
        for call in parts(self.callbacks.values()):
            if not isinstance(call, Call):
                raise ConfigurationError(
                    "A callback is one call. It may enqueue a workflow itself."
                )
        nested = (member.depth for member in self.members if isinstance(member, Composite))
        self.depth: int = 1 + max(nested, default=0)
        if self.depth > DEEPEST:
            raise ConfigurationError(f"Workflows can be nested {DEEPEST} deep")

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.members[:5]))
        more = f", and {len(self.members) - 5} more" if len(self.members) > 5 else ""
        return f"{self.kind}({shown}{more})"

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """Options for every job in it that has none of its own. A delay is for the first ones."""
        apply_call_options(Record("", "", NULL), options)  # it refuses a bad one
        given = cast(
            CallOptions, {name: each for name, each in options.items() if each is not None}
        )
        other = copy.copy(self)
        other.options = self.options.copy()
        if "delay" in given or "at" in given:
            other.options |= {"delay": None, "at": None}
        other.options |= given
        other.options["tags"] = tags(
            [*self.options.get("tags", ()), *several(given.get("tags", ()))]
        )
        return other

    def with_defaults(self, options: CallOptions) -> Self:
        other = copy.copy(self)
        other.options = {}
        return other.with_options(**options).with_options(**self.options)

    def plan(self, builder: PlanBuilder) -> Workflow:
        options, members, callbacks = self.options, self.members, self.callbacks
        if options:
            untimed: CallOptions = {**options, "delay": None, "at": None}
            members = [
                member.with_defaults(untimed if position and self.kind == "chain" else options)
                for position, member in enumerate(members)
            ]
            lasting: CallOptions = {**untimed, "expires": None}  # callbacks must hear of the end
            callbacks = {when: call.with_defaults(lasting) for when, call in callbacks.items()}
        if connection := options.get("connection"):
            builder.connections.setdefault(connection, f"the {self.kind}")
        return Workflow(
            self.kind,
            next(builder.ids),
            [member.plan(builder) for member in members],
            {occasion: call.plan(builder) for occasion, call in callbacks.items()},
            self.name,
            self.cancel_on_failure,
            Inherited(
                options.get("queue"),
                options.get("priority"),
                tuple(options.get("tags", ())),
                options.get("fair_weight"),
            ),
        )


class Chain(Composite[ChainHandle]):
    """Steps that run one after another. The steps after a failure end as skipped."""

    kind = "chain"

    def __init__(self, app: Owner, steps: Parts, catch: Call[Any] | None) -> None:
        super().__init__(app, steps, {"catch": catch})
        if len(self.members) > MOST_STEPS:
            raise ConfigurationError(
                f"A chain can start with {MOST_STEPS:,} steps, got {len(self.members):,}. "
                "Let steps add further ones with current().chain.append(...)"
            )

    def handle(self, connection: Connection, receipt: Receipt) -> ChainHandle:
        return ChainHandle(self._registry, connection, receipt.id, receipt.duplicate)


class Batch(Composite[BatchHandle]):
    """Members that run side by side, are counted together, and have callbacks."""

    kind = "batch"

    def __init__(
        self,
        app: Owner,
        members: Parts,
        callbacks: dict[str, Call[Any] | None],
        name: str | None,
        cancel_on_failure: bool,
    ) -> None:
        super().__init__(app, members, callbacks)
        self.name = None if name is None else checks.name(name, "A batch's name", 500)
        self.cancel_on_failure = cancel_on_failure

    def handle(self, connection: Connection, receipt: Receipt) -> BatchHandle:
        return BatchHandle(self._registry, connection, receipt.id, receipt.duplicate)
