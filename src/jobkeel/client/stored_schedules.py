"""Saving, finding and deleting the schedules that are kept in a store."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.client.producer import Producer
from jobkeel.definitions import schedules
from jobkeel.definitions.enqueueable import Enqueueable, enqueueables
from jobkeel.engine.asyncify import asyncify
from jobkeel.engine.clock import with_second_try
from jobkeel.engine.connection import Connection, distinct
from jobkeel.engine.transaction import Run
from jobkeel.errors import ConfigurationError, Conflict, StoreUnavailable
from jobkeel.handles.selection import Selection
from jobkeel.handles.showing import moment
from jobkeel.model import checks
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, CHUNK_BYTES, Cell
from jobkeel.model.checks import Duration
from jobkeel.model.plans import Plan, Receipt, ScheduleChange, Submission, Timing
from jobkeel.model.records import Record, State, decode_stored
from jobkeel.policy import operations, stored_schedules, zones
from jobkeel.policy.schedules import Cron, Missed, Timetable
from jobkeel.policy.stored_schedules import STORED, Stored, key_of, key_prefix, name_of
from jobkeel.policy.submission import SCHEDULE_CHANGE
from jobkeel.policy.unit_of_work import UnitOfWork

CHANGES_AT_ONCE = 100


@dataclass(frozen=True)
class StoredSchedule:
    """A stored schedule, as it was when it was read."""

    name: str
    when: str | float  # a cron line, or an interval in seconds
    tz: tzinfo
    timetable: str  # both of those, for people
    missed: Missed
    work: str  # its job's name, or the kind and the name of its workflow
    paused: bool
    next_run: datetime | None
    last_run: datetime | None
    connection: str

    def to_dict(self) -> dict[str, Any]:
        shown = ("name", "timetable", "missed", "work", "paused", "next_run", "last_run")
        return {field: getattr(self, field) for field in shown}


class StoredSchedules(ABC):
    """`App` inherits these methods."""

    producer: Producer
    schedules: schedules.Schedules

    @abstractmethod
    def connections(self, name: str | None = None) -> list[Connection]: ...

    def save_schedule(
        self,
        name: str,
        when: str | Duration,
        work: Enqueueable[Any],
        *,
        tz: str | tzinfo | None = None,
        missed: Missed = "latest",
        paused: bool = False,
        tx: object = None,
    ) -> None:
        """Keep a schedule in the store, in place of any that has this name."""
        self._save_schedule(name, when, work, tz, missed, paused, tx)

    async def asave_schedule(
        self,
        name: str,
        when: str | Duration,
        work: Enqueueable[Any],
        *,
        tz: str | tzinfo | None = None,
        missed: Missed = "latest",
        paused: bool = False,
        tx: object = None,
    ) -> None:
        save = partial(self._save_schedule, name, when, work, tz, missed, paused)
        await self.producer.in_sync_code(save, tx)

    def delete_schedule(self, name: str, *, tx: object = None) -> None:
        """Delete a stored schedule, if there is one. The jobs that it has enqueued stay."""
        self._delete_schedule(name, tx)

    async def adelete_schedule(self, name: str, *, tx: object = None) -> None:
        await self.producer.in_sync_code(partial(self._delete_schedule, name), tx)

    def stored_schedules(
        self, prefix: str = "", *, limit: int = 100, after: str | None = None
    ) -> list[StoredSchedule]:
        """Those whose names start with `prefix`, in order of name.

        For the next page, pass the name of this page's last one as `after`.
        """
        checks.whole_number(limit, "limit", 1)
        start = key_prefix(prefix if prefix == "" else checks.name(prefix, "prefix"))
        end = None if after is None else key_of(checks.name(after, "after"))
        found = []
        for connection in distinct(self.connections()):
            apply_changes(connection)
            found += [_shown(connection, cell) for cell in _scan(connection, start, limit, end)]
        return sorted(found, key=lambda each: each.name)[:limit]

    astored_schedules = asyncify(stored_schedules)

    def _save_schedule(
        self,
        name: str,
        when: str | Duration,
        work: Enqueueable[Any],
        tz: str | tzinfo | None,
        missed: Missed,
        paused: bool,
        tx: object,
        run: Run | None = None,
    ) -> None:
        self._check_schedule_name(name)
        if not isinstance(paused, bool):
            raise ConfigurationError(f"paused must be True or False, got {paused!r:.80}")
        timetable = schedules.define(when, enqueueables([work])[0], tz, missed, name).timetable
        timing = _timing(timetable, missed)
        connection, submission = self.producer.prepare([work], {})
        plan, at = submission.plans[0], _now(connection)
        first_tick = None if paused else next(timetable.after(at), None)
        change = ScheduleChange(name, at, timing, _title(plan), _encode(plan), first_tick)
        self._change_schedule(connection, change, tx, run)
        for other in distinct(self.connections()):  # its earlier work may have gone elsewhere
            if other.address != connection.address and _find_in(other, name):
                self._change_schedule(other, ScheduleChange(name, _now(other)), tx, run)

    def _delete_schedule(self, name: str, tx: object, run: Run | None = None) -> None:
        self._check_schedule_name(name)
        connections = distinct(self.connections())
        for each in connections:
            # A transaction may be unable to reach a store that does not have the schedule anyway.
            is_needed = len(connections) == 1 or _find_in(each, name)
            with suppress(*() if is_needed else (ConfigurationError,)):
                self._change_schedule(each, ScheduleChange(name, _now(each)), tx, run)

    def _check_schedule_name(self, name: str) -> None:
        if self.schedules.matching(checks.name(name, "A schedule's name")):
            raise ConfigurationError(
                f"The schedule {name!r} is declared in the code, so it can be changed only there"
            )

    def _change_schedule(
        self, connection: Connection, change: ScheduleChange, tx: object, run: Run | None
    ) -> None:
        if self.producer.has_transaction(tx):
            self.producer.store(connection, Submission([], fresh=True, schedule=change), tx, run)
        else:
            apply = partial(stored_schedules.apply, change=change)
            with_second_try(lambda: connection.transact(apply))


def _now(connection: Connection) -> float:
    try:
        return connection.clock.now()
    except StoreUnavailable:  # an outbox does without the store
        return time.time()


def _timing(timetable: Timetable, missed: Missed) -> Timing:
    if isinstance(timetable, Cron):
        return Timing(timetable.line, zones.storable(timetable.zone), missed)
    return Timing(timetable.seconds, 0.0, missed)


def _title(plan: Plan) -> str:
    return plan.name if isinstance(plan, Record) else f"{plan.kind} {plan.name or ''}".strip()


def _records(plan: Plan) -> Iterator[Record]:
    if isinstance(plan, Record):
        yield plan
    else:
        for part in (*plan.members, *plan.callbacks.values()):
            yield from _records(part)


def _encode(plan: Plan) -> Raw:
    for draft in _records(plan):
        draft.correlation_id = None  # a tick is no part of the request that saved the schedule
    if len(data := json.encode(plan)) > CHUNK_BYTES:
        raise ConfigurationError(
            f"A stored schedule's work can take {CHUNK_BYTES:,} bytes, and this takes "
            f"{len(data):,}. Schedule one job that enqueues it"
        )
    return Raw(data)


def _scan(connection: Connection, prefix: str, limit: int, before: str | None) -> list[Cell]:
    return connection.read(lambda store: store.scan_cells(prefix, limit, before))


def _shown(connection: Connection, cell: Cell) -> StoredSchedule:
    stored = cell_value(cell, Stored)
    timing = stored.timing
    try:
        timetable = stored_schedules.timetable_of(timing)
        text, zone = str(timetable), timetable.zone if isinstance(timetable, Cron) else UTC
    except ConfigurationError:  # this host lacks its zone
        text, zone = f"{timing.when} ({timing.zone})", UTC
    return StoredSchedule(
        name=name_of(cell.key),
        when=timing.when,
        tz=zone,
        timetable=text,
        missed=timing.missed,
        work=stored.title,
        paused=stored.next_tick is None,
        next_run=moment(stored.next_tick),
        last_run=moment(stored.last_fired),
        connection=connection.name,
    )


def apply_changes(connection: Connection) -> None:
    """Apply what transactions have saved and deleted, if no worker has yet."""

    def apply(unit: UnitOfWork, keys: list[str]) -> bool:
        if operations.is_restoring(unit):  # the schedules that they change may not be in yet
            return False
        stored_schedules.on_change_timers(unit, keys)
        return len(keys) == CHANGES_AT_ONCE

    while cells := connection.read(
        lambda store: store.due_cells(sys.float_info.max, CHANGES_AT_ONCE, [SCHEDULE_CHANGE])
    ):
        if not connection.transact(partial(apply, keys=[cell.key for cell in cells])):
            return


def _find_in(connection: Connection, name: str) -> StoredSchedule | None:
    apply_changes(connection)
    cells = connection.read(lambda store: store.cells([key_of(name)]))
    return _shown(connection, cells[0]) if cells else None


def find(app: StoredSchedules, name: str) -> StoredSchedule | None:
    connections = distinct(app.connections()) if checks.is_name(name) else []
    return next(filter(None, (_find_in(each, name) for each in connections)), None)


def set_paused(app: StoredSchedules, schedule: StoredSchedule, paused: bool) -> None:
    change = partial(stored_schedules.set_paused, name=schedule.name, paused=paused)
    app.connections(schedule.connection)[0].transact(change)


def run_now(app: StoredSchedules, schedule: StoredSchedule, id: str | None = None) -> Receipt:
    """Enqueue its work once, beside the timetable. Calls with one `id` enqueue it only once."""
    connection = app.connections(schedule.connection)[0]
    unit = connection.unit_of_work()
    stored = unit.stale_cell(key_of(schedule.name), Stored)
    if stored is None or (work := stored_schedules.work_of(unit, stored)) is None:
        raise Conflict(f"The schedule {schedule.name!r} has just changed. Nothing was enqueued.")
    plan = stored_schedules.fresh_plan(unit, work, None)
    plan.id = plan.id if id is None else checks.name(id, "An id", 128)
    [receipt] = connection.submit(Submission([plan], fresh=id is None))
    if connection.inline:
        connection.inline.drain()
    return receipt


def fire_due(connection: Connection, watched_since: float) -> float:
    """For the test kit: fire all that are due, and return when the next one is."""
    apply_changes(connection)
    while cells := connection.store.due_cells(sys.float_info.max, CHUNK, [STORED]):
        if (first := cells[0].due or 0.0) > connection.clock.now():
            return first
        keys = [cell.key for cell in cells]
        connection.transact(partial(stored_schedules.fire, keys=keys, watched_since=watched_since))
    return float("inf")


def erase_matching(selection: Selection) -> None:
    """Delete the schedules whose work has a job that matches, whatever its state and age.

    A filter by state or by age picks among past jobs, so it deletes no schedule.
    """
    if set(selection.query.states) != set(State):
        return

    def matches(draft: Record) -> bool:
        extremes = (-sys.float_info.max, sys.float_info.max)
        return all(selection.matches(replace(draft, created=each)) for each in extremes)

    def has_match(unit: UnitOfWork, stored: Stored | None) -> bool:
        work = stored_schedules.work_of(unit, stored) if stored else None
        return work is not None and any(map(matches, _records(decode_stored(work, Plan))))  # type: ignore[arg-type]

    def delete(unit: UnitOfWork, keys: list[str]) -> None:
        unit.load_cells(keys)
        for key in keys:
            if has_match(unit, unit.cell(key, Stored)):  # it may have been replaced meanwhile
                stored_schedules.apply(unit, ScheduleChange(name_of(key), unit.now))

    connection, before = selection.connection, None
    apply_changes(connection)
    while page := _scan(connection, STORED, CHUNK, before):
        before, reader = page[-1].key, connection.unit_of_work()
        if keys := [cell.key for cell in page if has_match(reader, cell_value(cell, Stored))]:
            connection.transact(partial(delete, keys=keys), patience=60)
