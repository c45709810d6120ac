"""Alerts. One cell for each hook says which are raised, and what the hook has yet to hear.

An alert is raised above its threshold and recovers only at half of it, so it does not flap.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from jobkeel.model.ids import digest
from jobkeel.policy.unit_of_work import UnitOfWork

ALERTS = "alerts:"
Kind = Literal["wait", "failures", "no_worker"]
# Seconds. If the hook has not returned by then, another process calls it again.
TIME_TO_DELIVER = 60.0
LONGEST_BACKOFF, GIVE_UP_AFTER = 300.0, 86400.0


class Subject(NamedTuple):
    kind: Kind
    queue: str | None


class Reading(NamedTuple):
    value: float
    level: float  # the value as a multiple of its threshold


class Notice(Struct):
    id: str
    subject: Subject
    recovered: bool
    value: float
    since: float
    made: float
    tries: int = 0
    not_before: float = 0.0


class Alerts(Struct):
    checked: float = 0.0
    raised: list[tuple[Subject, float]] = []  # each with the time since when
    undelivered: list[Notice] = []


def key_of(hook: str) -> str:
    return ALERTS + digest(hook)


def update(
    unit: UnitOfWork, key: str, readings: Mapping[Subject, Reading | None], taken: float
) -> None:
    """A subject that is absent reads as zero. One whose reading is None stays as it is."""
    alerts = unit.cell(key, Alerts) or Alerts()
    if taken < alerts.checked <= unit.now:
        return  # another process has looked since
    raised = dict(alerts.raised)
    for subject in dict.fromkeys([*raised, *readings]):
        if (reading := readings.get(subject, Reading(0.0, 0.0))) is None:
            continue
        if subject not in raised and reading.level >= 1:
            since = raised[subject] = taken
        elif subject in raised and reading.level < 0.5:
            since = raised.pop(subject)
        else:
            continue
        notice = Notice(unit.new_id(), subject, subject not in raised, reading.value, since, taken)
        alerts.undelivered.append(notice)
    alerts.checked, alerts.raised = taken, list(raised.items())
    unit.save_cell(key, alerts)


def take_notice(unit: UnitOfWork, key: str) -> Notice | None:
    """The next one to deliver. A recovery never overtakes its alert."""
    alerts, held_up = unit.cell(key, Alerts) or Alerts(), set()
    for notice in alerts.undelivered:
        if notice.subject not in held_up and notice.not_before <= unit.now:
            notice.tries, notice.not_before = notice.tries + 1, unit.now + TIME_TO_DELIVER
            unit.save_cell(key, alerts)
            return notice
        held_up.add(notice.subject)
    return None


def settle_notice(unit: UnitOfWork, key: str, notice_id: str, *, is_delivered: bool) -> None:
    alerts = unit.cell(key, Alerts) or Alerts()
    for notice in [each for each in alerts.undelivered if each.id == notice_id]:
        if is_delivered or unit.now - notice.made > GIVE_UP_AFTER:
            alerts.undelivered.remove(notice)
        else:
            notice.not_before = unit.now + min(2.0 ** min(notice.tries - 1, 10), LONGEST_BACKOFF)
        unit.save_cell(key, alerts)
