"""Bringing the data of format 1 to the present format, once the store has its new tables.

Each step commits with a cursor, so any process can go on where another died.
"""

from collections.abc import Callable

from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from jobkeel.model import failures
from jobkeel.model.changes import Cell, Query
from jobkeel.model.lanes import SEPARATOR
from jobkeel.model.records import State
from jobkeel.policy import gates, groups, leases, lifecycle, shares, turns
from jobkeel.policy.groups import Chain, Step
from jobkeel.policy.unit_of_work import UnitOfWork

UPGRADE = "upgrade"  # a store's migration makes this cell, and the last step here deletes it
PAGE = 200
Scan = Callable[[str, int, str | None], list[Cell]]


class Progress(Struct):
    stage: int = 0
    before: str | None = None  # the cursor within the stage
    before_serial: int | None = None  # the cursor among the failed jobs, which come last


def begin(unit: UnitOfWork) -> None:
    unit.save_cell(UPGRADE, Progress())


def go_on(unit: UnitOfWork, scan: Scan) -> bool:
    """Do some of the upgrade, and return whether it is done."""
    progress = unit.cell(UPGRADE, Progress)
    if progress is None:
        return True
    if progress.stage == len(_STAGES):
        return _group_failures(unit, progress)
    prefix, convert = _STAGES[progress.stage]
    # Nothing else uses the store until the upgrade is done, so the scan misses nothing.
    keys = [cell.key for cell in scan(prefix, PAGE, progress.before)]
    unit.load_cells(keys)
    for key in keys:
        convert(unit, key)
        if len(unit.after) >= PAGE:
            break  # the next commit takes up this cell again
        progress.before = key
    else:
        if len(keys) < PAGE:
            progress.stage, progress.before = progress.stage + 1, None
    unit.save_cell(UPGRADE, progress)
    return False


def _group_failures(unit: UnitOfWork, progress: Progress) -> bool:
    """In format 1, a failed job had no group. Return whether all have one now."""
    query = Query(states=(State.FAILED,), before=progress.before_serial, limit=PAGE)
    page = unit.stale_page(query)  # nothing else uses the store yet
    for stored in page:
        unit.edit(stored).failure_group = stored.failure_group or failures.group_of(stored)
        progress.before_serial = stored.serial
    is_done = len(page) < PAGE
    unit.save_cell(UPGRADE, None if is_done else progress)
    return is_done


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


def _open_gate(unit: UnitOfWork, key: str) -> None:
    """In format 1, jobs held permits, and a gate had one line. Workers now sort the waiters."""
    old = unit.cell(key, dict[str, Raw])
    if old is None or "turn" not in old:
        return
    waiters = unit.stale_lane(f"g{SEPARATOR}{key}", PAGE)
    for stored in waiters:
        job = unit.edit(stored)
        job.arrived = 1.0 + job.rank  # before any job of today, and in their order
        lifecycle.make_ready(unit, job)
    if len(waiters) < PAGE:
        kept = {name: old[name] for name in old.keys() & gates.Gate.__struct_fields__}
        unit.save_cell(key, kept, unit.now)


def _hand_permits_to_workers(unit: UnitOfWork, key: str) -> None:
    """A job that a worker of format 1 still runs keeps its permits until it is rescued."""
    worker = key.removeprefix(leases.WORKER)
    for stored in leases.held_by(unit, worker):
        if stored.permits and not stored.arrived:
            job = unit.edit(stored)
            job.arrived = lifecycle.FIRST
            job.limits = tuple(replace(each, in_turn=each.is_exclusive) for each in job.limits)
            turns.take(unit, job)
            held = unit.cell(shares.SHARES + worker, shares.Held) or shares.Held()
            for limit in (limit for limit in job.limits if limit.gate in job.permits):
                gate = gates.look(unit, limit)
                gate.hold(worker, gate.shares.get(worker, 0) + 1)
                gates.save(unit, gate)
                held.gates.add(limit.gate)
            unit.save_cell(shares.SHARES + worker, held, unit.now)


_STAGES = (
    (gates.GATE, _open_gate),
    (leases.WORKER, _hand_permits_to_workers),
    (groups.CHAIN, _page_steps),
    (groups.CHAIN, _count_as_one),
    (groups.BATCH, _count_as_one),
)
