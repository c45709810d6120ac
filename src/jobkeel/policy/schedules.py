"""Ticks of cron and interval schedules. The stored cursor makes each tick fire once."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice, takewhile
from typing import Literal

from msgspec import Struct

from jobkeel.errors import ConfigurationError
from jobkeel.model.changes import CHUNK
from jobkeel.model.ids import digest
from jobkeel.model.plans import Plan, Submission
from jobkeel.policy import submission
from jobkeel.policy.unit_of_work import UnitOfWork

SCHEDULE = "schedule:"
Missed = Literal["skip", "latest", "all"]
ON_TIME = 60.0  # a tick this late still fires, since cron starts a worker only once a minute
FORGET_AFTER = 30 * 86400.0
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Cron(Struct, frozen=True):
    line: str
    zone: tzinfo = UTC

    def __post_init__(self) -> None:
        from cronsim import CronSimError

        try:
            first = next(self.after(datetime.now(UTC).timestamp()), None)
        except (CronSimError, ValueError) as error:
            raise ConfigurationError(f"Bad cron line {self.line!r}: {error}") from None
        if first is None:
            raise ConfigurationError(f"Bad cron line {self.line!r}: it never fires")

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, moment: float) -> Iterator[float]:
        """A fixed time fires once on each day. A wildcard hour or minute follows the clock."""
        fields = NICKNAMES.get(self.line, self.line).split()
        if any(field.startswith("*") for field in fields[-5:-3]):
            yield from _by_the_clock(" ".join(fields), moment, self.zone)
        elif len(fields) != 6:
            yield from _ticks(" ".join(fields), moment, self.zone)
        else:  # cronsim keeps a fixed time to once a day only in a line without seconds
            seconds = [s for s in islice(_ticks(f"{fields[0]} * * * * *", 59, UTC), 60) if s < 120]
            for minute in _ticks(" ".join(fields[1:]), moment - 60, self.zone):
                yield from (tick for s in seconds if (tick := minute + s - 60) > moment)


def _by_the_clock(line: str, moment: float, zone: tzinfo) -> Iterator[float]:
    """Ticks, found for one UTC offset at a time: cronsim loses some at a half-hour change."""
    offset = _offset(zone, moment)
    ticks = _ticks(line, moment, timezone(offset))
    while (tick := next(ticks, None)) is not None:
        if (change := _offset_change(zone, offset, int(moment), int(tick))) is None:
            moment = tick
            yield tick
        else:
            moment, offset = change, _offset(zone, change)
            ticks = _ticks(line, change - 1, timezone(offset))


def _ticks(line: str, moment: float, zone: tzinfo) -> Iterator[float]:
    from cronsim import CronSim

    for tick in CronSim(line, datetime.fromtimestamp(moment, zone)):
        # From within a repeated hour, cronsim gives that hour's first pass again.
        if tick.timestamp() > moment:
            moment = tick.timestamp()
            yield moment


def _offset(zone: tzinfo, moment: float) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def _offset_change(zone: tzinfo, offset: timedelta, start: int, end: int) -> int | None:
    """The second, up to `end`, at which the zone leaves this offset."""
    for stop in (min(start + 86400, end), end):
        if _offset(zone, stop) != offset:
            seconds = range(start, stop + 1)
            return start + bisect(seconds, False, key=lambda at: _offset(zone, at) != offset)
    return None


class Interval(Struct, frozen=True):
    seconds: float

    def __str__(self) -> str:
        return f"every {self.seconds:g} s"

    def after(self, moment: float) -> Iterator[float]:
        """Multiples of the interval, so that all workers agree without a stored start time."""
        count = math.floor(moment / self.seconds)
        while True:
            if (tick := count * self.seconds) > moment:
                yield tick
            count += 1


Timetable = Cron | Interval


class Cursor(Struct):
    handled_until: float
    last_fired: float | None = None


def cursor_key(name: str) -> str:
    return SCHEDULE + digest(name)


def _latest(timetable: Timetable, since: float, now: float) -> list[float]:
    """The last tick up to now, found by looking ever further back."""
    span = 1.0
    while True:
        start = max(since, now - span)
        ticks = list(takewhile(lambda tick: tick <= now, timetable.after(start)))
        if ticks or start == since:
            return ticks[-1:]
        span *= 4


def due_ticks(
    timetable: Timetable, missed: Missed, since: float, now: float, watched_since: float
) -> list[float]:
    """The ticks to fire now. A tick is missed if it passed while no worker was watching."""
    first = next(timetable.after(since), math.inf)
    if first > now:
        return []
    if missed == "all":
        return list(islice(takewhile(lambda tick: tick <= now, timetable.after(since)), CHUNK))
    latest = _latest(timetable, since, now)
    is_only_late = latest == [first] or latest[0] >= watched_since
    return latest if missed == "latest" or (is_only_late and now - latest[0] <= ON_TIME) else []


def fire(
    unit: UnitOfWork,
    name: str,
    timetable: Timetable,
    missed: Missed,
    plan_for: Callable[[float], Plan],
    watched_since: float,
) -> float:
    """Queue the schedule's due ticks, and return when to call again."""
    key = cursor_key(name)
    stored = unit.cell(key, Cursor)
    cursor = stored or Cursor(unit.now)
    is_due = next(timetable.after(cursor.handled_until), math.inf) <= unit.now
    if is_due:
        ticks = due_ticks(timetable, missed, cursor.handled_until, unit.now, watched_since)
        submission.submit(unit, Submission([plan_for(tick) for tick in ticks], fresh=True))
        cursor.handled_until = ticks[-1] if len(ticks) == CHUNK else unit.now
        cursor.last_fired = ticks[-1] if ticks else cursor.last_fired
    upcoming = next(timetable.after(cursor.handled_until), math.inf)
    if is_due or stored is None:
        unit.save_cell(key, cursor, upcoming + FORGET_AFTER if upcoming < math.inf else None)
    return upcoming


def on_cursor_timers(unit: UnitOfWork, keys: list[str]) -> None:
    """Forget schedules that no worker has any more.

    A late timer means that no worker was running, so the schedule may still be in use. Its cursor
    is then kept a little longer, to give the workers that have just started time to fire it.
    """
    for key in keys:
        is_late = (unit.stale_due(key) or unit.now) < unit.now - ON_TIME
        unit.save_cell(key, unit.cell(key, Cursor) if is_late else None, unit.now + ON_TIME)
