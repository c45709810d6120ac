"""Bringing the data of format 1 to the present format, once the store has its new tables.

Each step commits with a cursor, so any process can go on where another died.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import astuple

from jobkeel.model.changes import Cell
from jobkeel.policy import groups
from jobkeel.policy.groups import Chain, Step
from jobkeel.policy.unit_of_work import UnitOfWork

UPGRADE = "upgrade"  # a store's migration makes this cell, and the last step here deletes it
PAGE = 200
Scan = Callable[[str, int, str | None], list[Cell]]


class Progress(Struct):
    stage: int = 0
    before: str | None = None  # the cursor within the stage


def begin(unit: UnitOfWork) -> None:
    unit.save_cell(UPGRADE, Progress())


def go_on(unit: UnitOfWork, scan: Scan) -> bool:
    """Do some of the upgrade, and return whether it is done."""
    progress = unit.cell(UPGRADE, Progress)
    if progress is None:
        return True
    prefix, convert = _STAGES[progress.stage]
    # Nothing else uses the store until the upgrade is done, so the scan misses nothing.
    keys = [cell.key for cell in scan(prefix, PAGE, progress.before)]
    unit.load_cells(keys)
    for key in keys:
        convert(unit, key)
    if len(keys) == PAGE:
        progress.before = keys[-1]
    else:
        progress.stage, progress.before = progress.stage + 1, None
    is_done = progress.stage == len(_STAGES)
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


_STAGES = (
    (groups.CHAIN, _page_steps),
    (groups.CHAIN, _count_as_one),
    (groups.BATCH, _count_as_one),
)
