"""The cells of chains and batches, and what they count.

A batch counts every job that is nested in it. A chain counts only its own steps: a job, or a
nested group, which reports how it stands as a whole. So a batch's members never write to the
chain around it.

In a wide batch, each worker counts in a cell of its own, so that endings do not conflict. The
batch's cell takes those counts over whenever it is written. The commit that sees the last ending
does so, and if two last endings miss each other, the timer of their counts does.
"""

import sys
from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from jobkeel.model.changes import KeyRange
from jobkeel.model.lanes import SEPARATOR
from jobkeel.model.plans import NO_OPTIONS, Inherited
from jobkeel.model.records import BROKEN, NULL, Place, Previous, Record, State
from jobkeel.policy.unit_of_work import UnitOfWork

CHAIN, BATCH, CALLBACKS, PREVIOUS, STEPS = "chain:", "batch:", "callbacks:", "previous:", "steps:"
COUNTS = "counts:"
WIDE = 16  # a batch with more pending jobs has each worker count its own endings
MOST_WRITERS = 10_000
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


class Counts(Struct, omit_defaults=True):
    """Changes to a batch's counters."""

    pending: int = 0
    ended: dict[State, int] = {}
    open_groups: int = 0


def _add(to: "Counts | Batch", counts: Counts, times: int = 1) -> None:
    to.pending += counts.pending * times
    to.open_groups += counts.open_groups * times
    for state, count in counts.ended.items():
        to.ended[state] = to.ended.get(state, 0) + count * times


class Group(Struct, omit_defaults=True, kw_only=True):
    places: tuple[Place, ...] = ()
    created: float
    options: Inherited = NO_OPTIONS
    started: bool = False  # False while an outer chain has not reached it
    finished: float | None = None
    has_callbacks: bool = False
    coming: int = 0  # jobs that belong to it, and are still staged
    # The `standing()` that it last reported to the group around it.
    reported: Step = field(default_factory=Step)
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
    # It is past its first step, so its jobs get its own `input`, and not that of an outer chain.
    advanced: bool = False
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
        is_open = total.pending > 0 or self.coming > 0 or self.busy is not None
        return Step(int(is_open), int(total.broken > 0), int(total.failed > 0))


class Batch(Group, kw_only=True):
    name: str | None = None
    cancel_on_failure: bool = False
    numbered: int = 0
    pending: int = 0
    ended: dict[State, int] = {}
    open_groups: int = 0  # directly nested ones, which may yet queue a `then`
    is_wide: bool = False
    included: dict[str, Counts] = {}  # the workers' counts that the counters above include
    caught: bool = False
    cancelled: bool = False
    cancelled_by_failure: bool = False  # and by nobody's order, so retries may undo it
    then: str | None = None  # the id of its latest `then`

    @property
    def broken(self) -> int:
        return self.ended.get(State.FAILED, 0) + self.ended.get(State.CANCELLED, 0)

    @property
    def has_open_parts(self) -> bool:
        return bool(self.pending or self.open_groups or self.coming)

    def cancel(self) -> None:
        self.cancelled, self.sweep = True, sys.maxsize

    def standing(self) -> Step:
        is_open = self.has_open_parts or (self.started and self.finished is None)
        has_failed = self.ended.get(State.FAILED, 0) > 0
        return Step(int(is_open), int(self.broken > 0), int(has_failed))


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
        unit.unsettled[key] = 2 * len(group.places)
        if isinstance(group, Batch) and group.is_wide:
            catch_up(unit, key, group)
    return group


def _counts_prefix(key: str) -> str:
    return f"{COUNTS}{key}{SEPARATOR}"


def catch_up(unit: UnitOfWork, key: str, batch: Batch) -> None:
    """Add to the batch what workers have counted in their own cells since it last did so.

    The read may be stale. Each of those cells has a timer, which brings in what this misses.
    """
    prefix = _counts_prefix(key)
    [found] = unit.stale_scan([KeyRange(prefix)], MOST_WRITERS)
    for cell in {*found, *([prefix + unit.writer] if unit.writer else ())}:
        if counts := unit.stale_cell(cell, Counts):
            writer = cell.removeprefix(prefix)
            _add(batch, batch.included.get(writer, Counts()), -1)
            _add(batch, counts)
            batch.included[writer] = replace(counts, ended=dict(counts.ended))


def current_batch(unit: UnitOfWork, key: str) -> Batch | None:
    """The batch with all that workers have counted, for a decision that changes nothing."""
    batch = unit.cell(key, Batch)
    if batch is not None and batch.is_wide:
        unit.reads += 1  # so that the two reads are confirmed
        catch_up(unit, key, batch)
    return batch


def own_counts_key(unit: UnitOfWork, key: str) -> str:
    return _counts_prefix(key) + unit.writer


def _count_in_batch(unit: UnitOfWork, key: str, change: Counts) -> None:
    # A stale batch is harmless: a count in the worker's own cell is right whatever the batch holds,
    # and the other path writes the batch, which checks it.
    batch = unit.stale_cell(key, Batch)
    if batch is None:
        return
    has_failed = change.ended.get(State.FAILED, 0) > 0
    has_effect = has_failed and (batch.cancel_on_failure or not batch.caught)
    if unit.writer and batch.is_wide and not has_effect and key not in unit.unsettled:
        own = own_counts_key(unit, key)
        counts = unit.stale_cell(own, Counts) or Counts()
        _add(counts, change)
        unit.save_cell(own, counts, unit.now)
        unit.unsettled[own] = 2 * len(batch.places) + 1
        return
    touch(unit, key)
    _add(batch, change)
    if has_failed and batch.cancel_on_failure:
        batch.cancelled_by_failure |= not batch.cancelled
        batch.cancel()


def _batch_of(counts_key: str) -> tuple[str, str]:
    key, _, writer = counts_key.removeprefix(COUNTS).partition(SEPARATOR)
    return key, writer


def settle_counts(unit: UnitOfWork, own: str) -> None:
    """Complete the batch if this worker's endings were the last."""
    key = _batch_of(own)[0]
    stored, counts = unit.stale_cell(key, Batch), unit.stale_cell(own, Counts)
    if stored is None or counts is None:
        return
    batch = replace(stored, ended=dict(stored.ended), included=dict(stored.included))
    catch_up(unit, key, batch)
    # Near the end, two workers may each miss the other's last endings. So the timer fires sooner.
    unit.save_cell(own, counts, unit.now + (0.2 if batch.pending < 5000 else 3.0))
    if not batch.has_open_parts:
        touch(unit, key)


def on_counts_timers(unit: UnitOfWork, keys: list[str]) -> None:
    unit.load_cells(_batch_of(key)[0] for key in keys)
    for counts_key in keys:
        key, writer = _batch_of(counts_key)
        if isinstance(batch := touch(unit, key), Batch):
            batch.included.pop(writer, None)
        unit.delete_cell(counts_key)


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
        if place.group.startswith(BATCH):
            _count_in_batch(unit, place.group, Counts(pending, {job.state: ended} if ended else {}))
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
    elif change.pending:
        _count_in_batch(unit, place.group, Counts(open_groups=change.pending))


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
            # Write the chain's cell, so that a commit that starts this step meanwhile conflicts
            # with ours. Otherwise it could miss this job, which would then wait for ever.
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
