"""What a producer asks to store, and what a worker reports."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct

from jobkeel.model.records import NULL, Ending, ErrorRecord, Fair, Record, Wait


class Inherited(Struct, frozen=True, omit_defaults=True):
    """A workflow's options. They apply to all that is in it, or is added to it later."""

    queue: str | None = None
    priority: int | None = None
    tags: tuple[str, ...] = ()
    fair_weight: float | None = None

    def within(self, outer: "Inherited") -> "Inherited":
        return Inherited(
            self.queue or outer.queue,
            outer.priority if self.priority is None else self.priority,
            _union(self.tags, outer.tags),
            self.fair_weight or outer.fair_weight,
        )


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


NO_OPTIONS = Inherited()


class Workflow(Struct, omit_defaults=True, tag="workflow", tag_field="is"):
    kind: Literal["chain", "batch"]
    id: str
    members: "list[Record | Workflow]"
    callbacks: dict[str, Record] = {}  # by occasion: then, catch or finally
    name: str | None = None
    cancel_on_failure: bool = False
    options: Inherited = NO_OPTIONS


Plan = Record | Workflow


def inherit(plan: Plan, options: Inherited) -> None:
    """Give a plan the options of the workflow around it, wherever it has none of its own."""
    if options == NO_OPTIONS:
        return
    if isinstance(plan, Workflow):
        plan.options = plan.options.within(options)
        for part in (*plan.members, *plan.callbacks.values()):
            inherit(part, plan.options)
        return
    if options.queue is not None and "queue" not in plan.own_options:
        plan.queue = options.queue
    if options.priority is not None and "priority" not in plan.own_options:
        plan.priority = options.priority
    if options.fair_weight and "fair_weight" not in plan.own_options:
        plan.fair = Fair.weighted(plan.fair, options.fair_weight)
    plan.tags = _union(plan.tags, options.tags)


def drafts(plans: list[Plan]) -> Iterator[Record]:
    for plan in plans:
        if isinstance(plan, Record):
            yield plan
        else:
            yield from drafts(plan.members)


class Signal(Struct, frozen=True):
    job: str
    name: str
    value: Raw
    encrypted: bool


class Timing(Struct, frozen=True):
    when: str | float  # a cron line, or an interval
    zone: str | float  # a name, or a fixed offset
    missed: Literal["skip", "latest", "all"]


class ScheduleChange(Struct, frozen=True, omit_defaults=True):
    """The saving of a stored schedule or, with no timing, its deletion."""

    name: str
    at: float
    timing: Timing | None = None
    title: str = ""
    work: Raw = NULL  # a plan
    first_tick: float | None = None  # None if it is paused


class Submission(Struct, omit_defaults=True):
    """Everything that one enqueue stores. It can be encoded, to wait in an outbox."""

    plans: list[Plan]
    fresh: bool = False  # every id was generated for this, and it has not been sent before
    key: str | None = None  # for 24 hours, a submission with the same key stores nothing
    fingerprint: str = ""  # tells a replay of the key from its reuse for something else
    keep_duplicates: bool = False  # store them as skipped, as the caller already has their ids
    signal: Signal | None = None  # in place of plans
    schedule: ScheduleChange | None = None  # in place of plans


class Receipt(Struct, array_like=True, gc=False):
    id: str  # the holder's, for a duplicate
    duplicate: bool | None = False  # None while the submission waits in an outbox


class Addition(Struct):
    """Work that a running job adds to its workflow. It is stored if the job succeeds."""

    where: Literal["batch", "prepend", "append"]
    plans: list[Plan]


class Outcome(Struct, omit_defaults=True, gc=False):
    ending: Ending
    started: float | None = None
    finished: float | None = None
    result: Raw = NULL
    error: ErrorRecord | None = None
    final: bool = False  # a failure that no retry can mend
    delay: float = 0.0
    lost_runs: int = 0
    progress: tuple[float, str | None] | None = None
    additions: tuple[Addition, ...] = ()
    unknown_fields: tuple[str, ...] = ()  # why it was returned: this worker's code lacks them
    wait: Wait | None = None
    has_delay: bool = False  # `delay` takes the place of the backoff after this failure
    others: "tuple[Outcome, ...]" = ()  # of the other jobs in a bulk call
    bulk_size: int = 0  # the call failed, so the job is to run in one of at most this size
    has_saved: bool = False  # the run wrote to the store itself, so its record may have changed
