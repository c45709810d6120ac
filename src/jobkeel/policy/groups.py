"""The counters of chains and batches. A job counts in every group that it is nested in."""

import sys

from msgspec import Struct

from jobkeel.model.records import BROKEN, Place, Previous, Record, State
from jobkeel.policy.ledger import Ledger

CHAIN, BATCH, CALLBACKS, PREVIOUS = "chain:", "batch:", "callbacks:", "previous:"


class Step(Struct, array_like=True, omit_defaults=True):
    pending: int = 0
    broken: int = 0  # failed or cancelled
    failed: int = 0
    groups: tuple[str, ...] = ()  # the nested groups that start with this step


class Group(Struct, omit_defaults=True, kw_only=True):
    places: tuple[Place, ...] = ()
    created: float
    started: bool = False  # False while an outer chain has not reached it
    finished: float | None = None
    has_callbacks: bool = False


class Chain(Group, kw_only=True):
    steps: dict[int, Step] = {}  # those that remain, in order; the first is the current one
    numbered: int = 0
    stopped: bool = False
    previous: Previous | None = None
    last: str | None = None  # the job that ran to its end last, whose result is the chain's
    result_cells: tuple[str, ...] = ()  # they go when the chain goes

    def count(self, step: int, state: State | None, change: int) -> None:
        if counts := self.steps.get(step):
            if state is None:
                counts.pending += change
            elif state in BROKEN:
                counts.broken += change
                counts.failed += change if state is State.FAILED else 0

    def holds_back(self, step: int) -> bool:
        return step in self.steps and step != next(iter(self.steps))


class Batch(Group, kw_only=True):
    name: str | None = None
    cancel_on_failure: bool = False
    pending: int = 0
    ended: dict[State, int] = {}
    caught: bool = False
    cancelled: bool = False
    sweep: int | None = None  # while it cancels: members below this serial are still to do

    def count(self, step: int, state: State | None, change: int) -> None:
        if state is None:
            self.pending += change
        else:
            self.ended[state] = self.ended.get(state, 0) + change
        is_latecomer = self.cancelled and state is None
        if change > 0 and (is_latecomer or (state is State.FAILED and self.cancel_on_failure)):
            self.cancel()

    def cancel(self) -> None:
        self.cancelled = True
        self.sweep = sys.maxsize


def look(ledger: Ledger, key: str) -> Chain | Batch | None:
    return ledger.cell(key, Chain) if key.startswith(CHAIN) else ledger.cell(key, Batch)


def touch(ledger: Ledger, key: str) -> Chain | Batch | None:
    group = look(ledger, key)
    if group is not None and key not in ledger.unsettled:
        ledger.save_cell(key, group)
        ledger.unsettled[key] = None
    return group


def count_new(ledger: Ledger, job: Record) -> None:
    for place in job.places:
        if group := touch(ledger, place.group):
            group.count(place.step, None, +1)


def count_ending(ledger: Ledger, job: Record, change: int = +1) -> None:
    """Move the job from pending to its final state or, with -1, back."""
    for place in job.places:
        if group := touch(ledger, place.group):
            group.count(place.step, None, -change)
            group.count(place.step, job.state, change)


def hand_on(ledger: Ledger, job: Record) -> None:
    """Keep the job's result for the next step of each chain that it is the latest step of."""
    has_result = job.state is State.SUCCEEDED
    for place in reversed(job.places):
        if place.group.startswith(BATCH):
            has_result = False
        elif isinstance(chain := touch(ledger, place.group), Chain) and place.step in chain.steps:
            chain.previous = Previous(job.name, job.result, job.encrypted) if has_result else None
            chain.last = job.id


def barrier(ledger: Ledger, places: tuple[Place, ...]) -> Place | None:
    """The outermost chain step whose turn has not come."""
    for place in places:
        group = look(ledger, place.group)
        if isinstance(group, Chain) and group.holds_back(place.step):
            return place
    return None


def start_in_turn(ledger: Ledger, key: str) -> None:
    """Start a group now, or have the step that holds it back start it."""
    group = touch(ledger, key)
    if group is None:
        return
    place = barrier(ledger, group.places)
    if place is None:
        group.started = True
    elif isinstance(chain := touch(ledger, place.group), Chain):
        chain.steps[place.step].groups += (key,)
