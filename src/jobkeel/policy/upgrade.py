"""Bringing the data of format 1 to the present format, once the store has its new tables.

Each step commits with a cursor, so any process can go on where another died. No job runs until
the last step, so the searches and scans here miss nothing.
"""

from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from operator import attrgetter

from msgspec import Raw, Struct, json
from msgspec.structs import astuple, replace

from jobkeel.model import failures
from jobkeel.model.changes import CHUNK, KeyRange, Query
from jobkeel.model.lanes import SEPARATOR, ready_lane
from jobkeel.model.records import Record, State
from jobkeel.policy import gates, groups, leases, lifecycle, shares, turns
from jobkeel.policy.groups import Chain, Step
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER

UPGRADE = "upgrade"  # a store's migration makes this cell, and the last step here deletes it
PAGE = 200


class Progress(Struct):
    stage: int = 0
    before: str | None = None  # the cursor within a stage that goes through cells
    below: int | None = None  # the same for jobs, as a serial
    waiters: int = 0  # how many have been given an arrival


Stage = Callable[[UnitOfWork, Progress], bool]  # does one piece, and says if it was the last


def begin(unit: UnitOfWork) -> None:
    unit.save_cell(UPGRADE, Progress())


def go_on(unit: UnitOfWork) -> bool:
    """Do some of the upgrade, and return whether it is done."""
    progress = unit.cell(UPGRADE, Progress)
    if progress is None:
        return True
    if _STAGES[progress.stage](unit, progress):
        progress.stage, progress.before, progress.below = progress.stage + 1, None, None
    is_done = progress.stage == len(_STAGES)
    unit.save_cell(UPGRADE, None if is_done else progress)
    return is_done


def _each_cell(prefix: str, convert: Callable[[UnitOfWork, str], None]) -> Stage:
    """A stage that converts cells, from the highest key down."""

    def stage(unit: UnitOfWork, progress: Progress) -> bool:
        [keys] = unit.stale_scan([KeyRange(prefix, progress.before)], PAGE)
        for key in keys:
            convert(unit, key)
            if len(unit.after) >= PAGE:
                return False  # the next commit takes up this cell again
            progress.before = key
        return len(keys) < PAGE

    return stage


# Limits. In format 1, jobs held permits, and a gate had one line.


def _arrive(unit: UnitOfWork, job: Record, moment: float) -> None:
    """Give the job its turns now. Workers make its keys again later, but one lane at a time."""
    narrowest_first = sorted(job.limits, key=attrgetter("narrowness"))
    strict = set(takewhile(attrgetter("is_exclusive"), narrowest_first))
    job.limits = tuple(replace(limit, in_turn=limit in strict) for limit in narrowest_first)
    job.arrived = moment
    turns.take(unit, job)


def put_first(unit: UnitOfWork, job: Record) -> None:
    """Keep a job that had passed its gates ahead of those that wait there."""
    _arrive(unit, job, lifecycle.FIRST)


def _put_holders_first(unit: UnitOfWork, progress: Progress) -> bool:
    if unit.stale_scan([KeyRange(gates.GATE)], 1) == [[]]:
        return True
    query = Query(states=(State.READY, State.RUNNING), before=progress.below, limit=CHUNK)
    found = unit.stale_page(query)
    for stored in found:
        if stored.permits and not stored.arrived:
            put_first(unit, job := unit.edit(stored))
            if job.state is State.READY:  # this write may move its arguments to a part
                job.lane = ready_lane(job)
        progress.below = stored.serial
    return len(found) < CHUNK


def _open_gate(unit: UnitOfWork, key: str) -> None:
    """Make the gate's waiters ready, in their order. Workers park them again.

    Jobs passed their gates in the order of `turn`, and then of the keys. One that waits at a later
    gate may hold a limit of 1 before it, so the waiters of later gates get the earlier arrivals.
    """
    old, progress = unit.cell(key, dict[str, Raw]), unit.cell(UPGRADE, Progress)
    if old is None or "turn" not in old or progress is None:
        return
    is_fixed, width, kind = json.decode(old["turn"], type=tuple[bool, int, int])
    is_exclusive = (width, kind) == (1, 0)
    start = 1.0 + 1e6 * (2 * (not is_fixed) + is_exclusive)  # long before any job of today
    waiters = unit.stale_lane(f"g{SEPARATOR}{key}", PAGE)
    for job in map(unit.edit, waiters):
        progress.waiters += 1
        _arrive(unit, job, start + progress.waiters / 1000)
        lifecycle.make_ready(unit, job)
    if len(waiters) < PAGE:
        kept = {name: old[name] for name in old.keys() & gates.Gate.__struct_fields__}
        unit.save_cell(key, kept, unit.now)


def _hand_permits_to_worker(unit: UnitOfWork, key: str) -> None:
    """A job that a worker of format 1 may still run keeps its permits until it is rescued."""
    worker = key.removeprefix(WORKER)
    held = [
        limit
        for job in leases.held_by(unit, worker)
        for limit in job.limits
        if limit.gate in job.permits
    ]
    counts = Counter(limit.gate for limit in held)
    unit.load_cells(counts)
    for limit in held:
        gate = gates.look(unit, limit)
        gate.hold(worker, counts[limit.gate])
        gates.save(unit, gate)
    if held:
        unit.save_cell(shares.SHARES + worker, shares.Held(set(counts)), unit.now)


# Chains and batches


def _save(unit: UnitOfWork, key: str, group: groups.Group) -> None:
    unit.save_cell(key, group, unit.stale_due(key))


def _page_steps(unit: UnitOfWork, key: str) -> None:
    """In format 1, all steps stood in the chain's cell, in their order."""
    chain = unit.cell(key, Chain)
    if chain is None or chain.order:
        return
    steps, chain.steps, chain.has_groups = chain.steps, {}, True
    for number, step in steps.items():
        is_next = bool(chain.order) and chain.order[-1][1] == number
        chain.order.append((chain.order.pop()[0] if is_next else number, number + 1))
        groups.edit_page(unit, key, chain, number)[number] = step
        chain.total.add(step)
    _save(unit, key, chain)


def _count_as_one(unit: UnitOfWork, key: str) -> None:
    """In format 1, a step counted each job of a nested group. Now it counts the group."""
    group = groups.look(unit, key)
    if group is None or not group.places or group.reported != Step():
        return
    place, standing = group.places[-1], group.standing()
    around = groups.look(unit, place.group)
    if around is None:
        return
    if isinstance(around, groups.Batch):
        around.open_groups += standing.pending
    else:
        around.total.add(standing)
        if around.has_step(place.step):
            step = groups.edit_page(unit, place.group, around, place.step)[place.step]
            around.total.add(step, -1)
            step.pending, step.broken, step.failed = astuple(standing)[:3]
    group.reported = standing
    _save(unit, key, group)
    _save(unit, place.group, around)


# Failures


def _group_failures(unit: UnitOfWork, progress: Progress) -> bool:
    """In format 1, a failed job had no group."""
    found = unit.stale_page(Query(states=(State.FAILED,), before=progress.below, limit=PAGE))
    for stored in found:
        if not stored.failure_group:
            unit.edit(stored).failure_group = failures.group_of(stored)
        progress.below = stored.serial
    return len(found) < PAGE


_STAGES: tuple[Stage, ...] = (
    _put_holders_first,
    _each_cell(gates.GATE, _open_gate),
    _each_cell(WORKER, _hand_permits_to_worker),
    _each_cell(groups.CHAIN, _page_steps),
    _each_cell(groups.CHAIN, _count_as_one),
    _each_cell(groups.BATCH, _count_as_one),
    _group_failures,
)
