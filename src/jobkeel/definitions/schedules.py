"""Schedules, as the code declares them."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

from jobkeel.definitions.call import Call
from jobkeel.definitions.enqueueable import Enqueueable, PlanBuilder
from jobkeel.definitions.workflows import Composite
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.handles.showing import moment
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.ids import digest
from jobkeel.model.plans import Plan, drafts
from jobkeel.policy import schedules, zones
from jobkeel.policy.schedules import Cron, Cursor, Interval, Missed, Timetable
from jobkeel.policy.unit_of_work import UnitOfWork

SHORTEST_INTERVAL = 0.1


@dataclass(frozen=True)
class Schedule:
    name: str
    timetable: Timetable
    missed: Missed
    work: Enqueueable[Any]

    @property
    def connection(self) -> Connection:
        self.work.plan(builder := PlanBuilder(self.work.sender))
        return builder.connection()

    @property
    def identity(self) -> str:
        """A changed timetable starts afresh, so that it does not fire for the past."""
        return f"{self.name} {self.timetable}"

    @property
    def has_custom_zone(self) -> bool:
        """Whether finding its ticks runs code other than the standard library's."""
        zone = self.timetable.zone if isinstance(self.timetable, Cron) else UTC
        return type(zone).__module__ not in ("datetime", "zoneinfo")

    def plan_for(self, tick: float) -> Plan:
        plans = self.work.sender.prepare([self.work], {})[1].plans
        for draft in drafts(plans):
            draft.tick = tick
        return plans[0]

    def fire(self, unit: UnitOfWork, watched_since: float) -> float:
        return schedules.fire(
            unit, self.identity, self.timetable, self.missed, self.plan_for, watched_since
        )

    def next_run(self) -> float | None:
        return next(self.timetable.after(self.connection.clock.now()), None)

    def last_run(self) -> float | None:
        cursor = self.connection.unit_of_work().cell(schedules.cursor_key(self.identity), Cursor)
        return cursor.last_fired if cursor else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "timetable": str(self.timetable),
            "missed": self.missed,
            "next_run": moment(self.next_run()),
            "last_run": moment(self.last_run()),
        }

    def run_now(self) -> str:
        """Enqueue its work once, beside the timetable, and return the id."""
        handle_id: str = self.work.enqueue().id
        return handle_id


def _zone(tz: str | tzinfo | None) -> tzinfo:
    if tz is None or isinstance(tz, tzinfo):
        return UTC if tz is None else zones.standard(tz)
    return zones.named(tz)


def _fingerprint(work: Enqueueable[Any]) -> str:
    if isinstance(work, Composite):
        return digest(work.kind, *map(_fingerprint, work.members))
    assert isinstance(work, Call)
    if work.job.encrypted:  # its arguments could be guessed from a digest
        return digest(work.job.name)
    return digest(work.job.name, work.job.signature.canonical(work.arguments))


def _default_name(work: Enqueueable[Any]) -> str:
    if isinstance(work, Call) and not work.arguments:
        return work.job.name
    title = work.job.name if isinstance(work, Call) else getattr(work, "name", None)
    return f"{title or type(work).__name__.lower()}-{_fingerprint(work)[:8]}"


def define(
    when: str | Duration,
    work: Enqueueable[Any],
    tz: str | tzinfo | None,
    missed: Missed,
    name: str | None,
) -> Schedule:
    if missed not in ("skip", "latest", "all"):
        raise ConfigurationError(f"missed must be 'skip', 'latest' or 'all', got {missed!r}")
    timetable: Timetable
    if isinstance(when, str):
        timetable = Cron(" ".join(when.split()), _zone(tz))
    elif tz is not None:
        raise ConfigurationError("An interval has no time zone. Use a cron line, or drop tz")
    else:
        timetable = Interval(checks.seconds(when, "A schedule's interval", positive=True))
        if timetable.seconds < SHORTEST_INTERVAL:
            raise ConfigurationError(f"An interval must be at least {SHORTEST_INTERVAL} s")
    title = _default_name(work) if name is None else checks.name(name, "A schedule's name")
    return Schedule(title, timetable, missed, work)


class Schedules(list[Schedule]):
    """An App's schedules, with an index so that adding one does not look at all the others."""

    def __init__(self) -> None:
        self._by_name: dict[str, Schedule] = {}
        self._by_identity: dict[str, Schedule] = {}

    def matching(self, wanted: str) -> list[Schedule]:
        """By name, or by name and timetable, which tell apart the unnamed schedules of one call."""
        exact = [each for each in self if each.identity == wanted]
        return exact or [each for each in self if each.name == wanted]

    def add(self, schedule: Schedule, *, is_named: bool) -> None:
        """Only a name that was given must be unique: one call can have several timetables."""
        name, identity = schedule.name, schedule.identity
        for rival in (self._by_identity.get(identity), is_named and self._by_name.get(name)):
            if rival and any(each is rival for each in self):  # it may have been removed
                raise ConfigurationError(f"The schedule {name!r} is there twice. Give each a name=")
        self._by_name[name] = self._by_identity[identity] = schedule
        self.append(schedule)
