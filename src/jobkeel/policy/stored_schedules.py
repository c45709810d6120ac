"""Schedules that are kept in the store. Each is one cell, which is due at its next tick.

A save or a delete in a caller's transaction only adds a cell that describes the change, so that it
locks nothing. Whoever reads or fires schedules applies those first. They may arrive out of order,
so each has the time of its call, and the latest wins.
"""

from datetime import timedelta, timezone
from functools import lru_cache

from msgspec import Raw, Struct

from jobkeel.errors import ConfigurationError
from jobkeel.model import parts
from jobkeel.model.changes import CHUNK, CHUNK_BYTES
from jobkeel.model.ids import digest
from jobkeel.model.plans import Plan, ScheduleChange, Submission, Timing, Workflow, drafts
from jobkeel.model.records import NULL, Part, decode_stored
from jobkeel.policy import operations, schedules, submission, zones
from jobkeel.policy.schedules import ON_TIME, Cron, Interval, Timetable
from jobkeel.policy.unit_of_work import UnitOfWork

STORED, DELETED = "stored-schedule:", "deleted-schedule:"
REMEMBER_DELETION = 7 * 86400.0  # so that an older save, which is still on its way, is dropped
AFTER_FAILURE = 10.0
WHILE_RESTORING = 2.0
_INVERTED = bytes(range(255, -1, -1))


class Stored(Struct, omit_defaults=True):
    timing: Timing
    title: str
    changed: float
    work: Raw = NULL  # a plan, of which each tick submits a copy
    work_part: Part | None = None  # stands in for a large one, which a tick should not rewrite
    next_tick: float | None = None  # the first that has not been handled
    last_fired: float | None = None


def key_prefix(start: str) -> str:
    """Stores list cells from the highest key, so inverted bytes list the names in order."""
    return STORED + start.encode().translate(_INVERTED).hex()


def key_of(name: str) -> str:
    return key_prefix(name) + "z"  # above any digit, so a name comes before its continuations


def name_of(key: str) -> str:
    return bytes.fromhex(key[len(STORED) : -1]).translate(_INVERTED).decode()


@lru_cache(maxsize=4096)
def _timetable(when: str | float, zone: str | float) -> Timetable:
    if not isinstance(when, str):
        return Interval(when)
    return Cron(when, zones.named(zone) if isinstance(zone, str) else timezone(timedelta(0, zone)))


def timetable_of(timing: Timing) -> Timetable:
    return _timetable(timing.when, timing.zone)


@lru_cache(maxsize=4096)  # schedules that tick together mostly have the same line
def _tick_after(timetable: Timetable, moment: float) -> float | None:
    return next(timetable.after(moment), None)


def work_of(unit: UnitOfWork, stored: Stored) -> Raw | None:
    """None if the schedule has been replaced or deleted since it was read."""
    return unit.stale_cell(stored.work_part.cell, Raw) if stored.work_part else stored.work


def fresh_plan(unit: UnitOfWork, work: Raw, tick: float | None) -> Plan:
    plan: Plan = decode_stored(work, Plan)  # type: ignore[arg-type]
    _give_ids(unit, plan)
    for draft in drafts([plan]):
        draft.tick = tick
    return plan


def _give_ids(unit: UnitOfWork, plan: Plan) -> None:
    plan.id = unit.new_id()
    if isinstance(plan, Workflow):
        for part in (*plan.members, *plan.callbacks.values()):
            _give_ids(unit, part)


# Changes


def deletion_key(name: str) -> str:
    return DELETED + digest(name)


def apply(unit: UnitOfWork, change: ScheduleChange, *, is_late: bool = False) -> None:
    """Save or delete a schedule.

    `is_late` marks a change that waited in a cell, which is dropped if a newer one came first. Any
    other change is happening now, so it wins whatever the callers' clocks say.
    """
    key, deletion = key_of(change.name), deletion_key(change.name)
    unit.load_cells([key, deletion])
    old, deleted = unit.cell(key, Stored), unit.cell(deletion, float)
    latest = old.changed if old else deleted or 0.0
    if is_late and change.at < latest:
        return
    changed = max(change.at, latest)
    if old and old.work_part:
        unit.delete_constant(old.work_part.cell)
    if (timing := change.timing) is None:
        unit.delete_cell(key)
        unit.save_cell(deletion, changed, unit.now + REMEMBER_DELETION)
        return
    new = Stored(
        timing, change.title, changed, change.work, last_fired=old.last_fired if old else None
    )
    if len(change.work) > parts.LARGE:
        new.work, new.work_part = NULL, Part(parts.PART + unit.new_id(), len(change.work))
        unit.add_constant(new.work_part.cell, change.work)
    if change.first_tick is not None:
        is_same = old and (old.timing.when, old.timing.zone) == (timing.when, timing.zone)
        new.next_tick = (old.next_tick if old and is_same else None) or change.first_tick
        if new.last_fired and new.next_tick <= new.last_fired:  # it fired while this was on its way
            new.next_tick = _tick_after(timetable_of(timing), new.last_fired)
    if deleted is not None:
        unit.delete_cell(deletion)
    unit.save_cell(key, new, new.next_tick)


def on_change_timers(unit: UnitOfWork, keys: list[str]) -> None:
    unit.load_cells(keys)
    changes = [change for key in keys if (change := unit.cell(key, ScheduleChange))]
    unit.load_cells(k for each in changes for k in (key_of(each.name), deletion_key(each.name)))
    for change in sorted(changes, key=lambda change: change.at):
        apply(unit, change, is_late=True)
    unit.delete_cells(keys)


def set_paused(unit: UnitOfWork, name: str, paused: bool) -> None:
    """The ticks of a pause are not missed ones: it resumes from the present."""
    stored = unit.cell(key_of(name), Stored)
    if stored is None or paused == (stored.next_tick is None):
        return
    stored.next_tick = None if paused else _tick_after(timetable_of(stored.timing), unit.now)
    stored.changed = max(stored.changed, unit.now)
    unit.save_cell(key_of(name), stored, stored.next_tick)


# Ticks


def fire(unit: UnitOfWork, keys: list[str], watched_since: float) -> dict[str, str]:
    """Queue the due ticks of as many as fit in a commit. Return why any could not fire, by name."""
    unit.load_cells([*keys, operations.RESTORE])
    due = [key for key in keys if (at := unit.stale_due(key)) is not None and at <= unit.now]
    marker = unit.stale_cell(operations.RESTORE, operations.RestoreMarker)
    if marker is not None and not marker.done:  # their work, or its unique keys, may not be in yet
        for key in due:
            unit.save_cell(key, unit.stale_cell(key, Raw), unit.now + WHILE_RESTORING)
        return {}
    plans: list[Plan] = []
    problems, size = {}, 0
    for key in due:
        if len(plans) >= CHUNK or size >= CHUNK_BYTES // 4:
            break
        stored = unit.stale_cell(key, Stored)  # it is written below, which checks it
        assert stored is not None
        try:
            timetable = timetable_of(stored.timing)
        except ConfigurationError as error:  # another host may know its zone
            problems[name_of(key)] = str(error)
            unit.save_cell(key, stored, unit.now + AFTER_FAILURE)
            continue
        work = work_of(unit, stored) or NULL
        most = max(1, CHUNK_BYTES // 4 // len(work))
        for tick in _take_ticks(stored, timetable, unit.now, watched_since, most):
            plans.append(fresh_plan(unit, work, tick))
            size += len(work)
        unit.save_cell(key, stored, stored.next_tick)
    submission.submit(unit, Submission(plans, fresh=True))
    return problems


def _take_ticks(
    stored: Stored, timetable: Timetable, now: float, watched_since: float, most: int
) -> list[float]:
    """The ticks to fire now. It moves the schedule past them, and past those that it skips."""
    first, missed = stored.next_tick, stored.timing.missed
    if first is None or first > now:
        return []
    upcoming = _tick_after(timetable, first)
    if upcoming is not None and upcoming > now and now - first <= ON_TIME:
        ticks = [first]
    else:
        ticks = schedules.due_ticks(timetable, missed, first - 0.001, now, watched_since)[:most]
        upcoming = _tick_after(timetable, ticks[-1] if ticks and missed == "all" else now)
    stored.next_tick = upcoming
    stored.last_fired = ticks[-1] if ticks else stored.last_fired
    return ticks
