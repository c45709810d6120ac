"""The cells of chains and batches, and what they count.

A batch counts every job that is nested in it. A chain counts only its own steps: a job, or a
nested group, which reports how it stands as a whole. So a batch's members never write to the
chain around it.
"""

import sys
from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct, field, json

from jobkeel.model.plans import NO_OPTIONS, Inherited
from jobkeel.model.records import BROKEN, NULL, Place, Previous, Record, State
from jobkeel.policy.unit_of_work import UnitOfWork

CHAIN, BATCH, CALLBACKS, PREVIOUS, STEPS = "chain:", "batch:", "callbacks:", "previous:", "steps:"
STEPS_IN_PAGE = 100  # so that a step costs the same in a chain of any length
LARGEST_COPY = 4000  # bytes of a result that each job of the next step may carry


class Step(Struct, array_like=True, omit_defaults=True):
    pending: int = 0
    broken: int = 0  # failed or cancelled
    failed: int = 0
    groups: tuple[str, ...] = ()  # the nested groups that start with this step

    def add(self, other: "Step", times: int = 1) -> None:
        self.pending += other.pending * times
        self.broken += other.broken * times
        self.failed += other.failed * times


class Group(Struct, omit_defaults=True, kw_only=True):
    places: tuple[Place, ...] = ()
    created: float
    options: Inherited = NO_OPTIONS
    started: bool = False  # False while an outer chain has not reached it
    finished: float | None = None
    has_callbacks: bool = False
    reported: Step = field(default_factory=Step)  # how it last told the group around it it stands
    sweep: int | None = None  # while it goes through its jobs: those below this serial are left

    @property
    def is_busy(self) -> bool:
        """Whether it is halfway through work that takes several commits."""
        return self.sweep is not None


class Chain(Group, kw_only=True):
    order: list[tuple[int, int]] = []  # the steps that remain, as ranges of their numbers
    steps: dict[int, Step] = {}  # the first page of them; the others have cells of their own
    total: Step = field(default_factory=Step)
    numbered: int = 0
    stopped: bool = False
    busy: Literal["starting", "stopping", "resuming"] | None = None  # it takes several commits
    has_groups: bool = False
    continues: str | None = None  # the job that started it by adding steps
    advanced: bool = False  # it is past its first step, so `input` is its own to give
    input: Previous | None = None  # for the present step
    previous: Previous | None = None  # for the next one
    last: str | None = None  # the job or batch that came to its end last: the chain's result
    result_cells: tuple[str, ...] = ()  # large results that format 1 kept until the chain goes

    @property
    def is_busy(self) -> bool:
        return self.busy is not None

    @property
    def present(self) -> int | None:
        return self.order[0][0] if self.order else None

    def remaining(self) -> Iterator[int]:
        return (number for first, end in self.order for number in range(first, end))

    def has_step(self, number: int) -> bool:
        return any(first <= number < end for first, end in self.order)

    def holds_back(self, number: int) -> bool:
        return number != self.present and self.has_step(number)

    def standing(self) -> Step:
        total = self.total
        is_open = total.pending > 0 or self.busy is not None
        return Step(int(is_open), int(total.broken > 0), int(total.failed > 0))


class Batch(Group, kw_only=True):
    name: str | None = None
    cancel_on_failure: bool = False
    numbered: int = 0
    pending: int = 0
    ended: dict[State, int] = {}
    open_groups: int = 0  # directly nested ones, which may yet queue a `then`
    caught: bool = False
    cancelled: bool = False
    cancelled_by_failure: bool = False  # and by nobody's order, so retries may undo it
    then: str | None = None  # the id of its latest `then`

    @property
    def broken(self) -> int:
        return self.ended.get(State.FAILED, 0) + self.ended.get(State.CANCELLED, 0)

    def cancel(self) -> None:
        self.cancelled, self.sweep = True, sys.maxsize

    def standing(self) -> Step:
        is_open = self.pending or self.open_groups or (self.started and self.finished is None)
        has_failed = self.ended.get(State.FAILED, 0) > 0
        return Step(int(bool(is_open)), int(self.broken > 0), int(has_failed))


def decode(key: str, value: Raw) -> Chain | Batch:
    return (
        json.decode(value, type=Chain) if key.startswith(CHAIN) else json.decode(value, type=Batch)
    )


def look(unit: UnitOfWork, key: str) -> Chain | Batch | None:
    return unit.cell(key, Chain) if key.startswith(CHAIN) else unit.cell(key, Batch)


def touch(unit: UnitOfWork, key: str) -> Chain | Batch | None:
    """The group, to be changed. What follows from that is decided before the commit."""
    group = look(unit, key)
    if group is not None and key not in unit.unsettled:
        unit.save_cell(key, group)
        unit.unsettled[key] = len(group.places) + 1
    return group


def page_key(key: str, number: int) -> str:
    return f"{STEPS}{key}:{number // STEPS_IN_PAGE}"


def edit_page(unit: UnitOfWork, key: str, chain: Chain, number: int) -> dict[int, Step]:
    """The page of the chain's steps that holds this one."""
    if number < STEPS_IN_PAGE:
        return chain.steps
    page = unit.cell(page_key(key, number), dict[int, Step]) or {}
    unit.save_cell(page_key(key, number), page)
    return page


def _count_in_chain(unit: UnitOfWork, place: Place, change: Step) -> None:
    if isinstance(chain := touch(unit, place.group), Chain):
        chain.total.add(change)
        if chain.has_step(place.step):
            edit_page(unit, place.group, chain, place.step)[place.step].add(change)


def count(unit: UnitOfWork, job: Record, pending: int, ended: int) -> None:
    """Change the number of pending jobs, and of those that ended in the job's state."""
    has_failed = job.state is State.FAILED
    for place in job.places:
        if place.group.startswith(BATCH) and isinstance(batch := touch(unit, place.group), Batch):
            batch.pending += pending
            if ended:
                batch.ended[job.state] = batch.ended.get(job.state, 0) + ended
            if ended > 0 and has_failed and batch.cancel_on_failure:
                batch.cancelled_by_failure |= not batch.cancelled
                batch.cancel()
    if job.places and job.places[-1].group.startswith(CHAIN):
        change = Step(pending, ended * (job.state in BROKEN), ended * has_failed)
        _count_in_chain(unit, job.places[-1], change)


def report(unit: UnitOfWork, group: Chain | Batch) -> None:
    """Tell the group around this one what has changed in how it stands."""
    if not group.places or (standing := group.standing()) == group.reported:
        return
    change, place = Step(), group.places[-1]
    change.add(standing)
    change.add(group.reported, -1)
    group.reported = standing
    if place.group.startswith(CHAIN):
        _count_in_chain(unit, place, change)
    elif change.pending and isinstance(batch := touch(unit, place.group), Batch):
        batch.open_groups += change.pending


def hand_on(
    unit: UnitOfWork, places: tuple[Place, ...], source: str, result: Previous | None
) -> None:
    """Keep a job's or a batch's result for the next step of each chain that it ends a step of."""
    for place in reversed(places):
        if place.group.startswith(BATCH):
            return
        if isinstance(chain := touch(unit, place.group), Chain) and chain.has_step(place.step):
            chain.previous, chain.last = result, source


def give_input(unit: UnitOfWork, chain: Chain, previous: Previous | None) -> None:
    """Set what the chain's present step gets. A large result is stored once, for all its jobs."""
    if chain.input is not None and chain.input.cell is not None:
        unit.delete_cell(chain.input.cell)
    if previous is not None and len(previous.result) > LARGEST_COPY:
        cell = PREVIOUS + unit.new_id()
        unit.expect_new_cell(cell)
        unit.save_cell(cell, previous)
        previous = Previous(previous.name, NULL, previous.encrypted, cell)
    chain.input, chain.advanced = previous, True


def take_input(unit: UnitOfWork, job: Record) -> None:
    """Give a job whose turn has come the result of the step before it."""
    for place in reversed(job.places):
        chain = look(unit, place.group) if place.group.startswith(CHAIN) else None
        if isinstance(chain, Chain) and chain.advanced:
            job.previous = chain.input if chain.present == place.step else None
            return


def barrier(unit: UnitOfWork, places: tuple[Place, ...]) -> tuple[Place, Chain] | None:
    """The outermost chain step whose turn has not come."""
    for place in places:
        chain = look(unit, place.group) if place.group.startswith(CHAIN) else None
        if isinstance(chain, Chain) and chain.holds_back(place.step):
            # The chain's cell guards its lanes: a step that starts meanwhile would miss this.
            touch(unit, place.group)
            return place, chain
    return None


def is_cancelled(unit: UnitOfWork, places: tuple[Place, ...]) -> bool:
    """Whether one of these places is in a cancelled batch."""
    keys = (place.group for place in places if place.group.startswith(BATCH))
    return any((batch := unit.cell(key, Batch)) and batch.cancelled for key in keys)


def start_in_turn(unit: UnitOfWork, key: str) -> None:
    """Start a group now, or have the step that holds it back start it."""
    group = touch(unit, key)
    if group is None:
        return
    if held := barrier(unit, group.places):
        place, chain = held
        edit_page(unit, place.group, chain, place.step)[place.step].groups += (key,)
    else:
        group.started = True


def innermost(job: Record, prefix: str) -> str | None:
    """The key of the nearest chain or batch around the job."""
    inside_out = (place.group for place in reversed(job.places))
    return next((key for key in inside_out if key.startswith(prefix)), None)


def own_group(job: Record, prefix: str) -> str | None:
    """The key of the chain or batch that the job is a callback of, or else is in."""
    return job.subject if job.subject and job.subject.startswith(prefix) else innermost(job, prefix)
