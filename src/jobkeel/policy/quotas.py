"""An operator's orders about one limit key: a pause, or another count."""

from collections.abc import Sequence

from jobkeel.model.records import Limit
from jobkeel.policy import gates, lines
from jobkeel.policy.gates import Gate
from jobkeel.policy.unit_of_work import UnitOfWork


def _gates(unit: UnitOfWork, limits: Sequence[Limit]) -> list[Gate]:
    """The limits' gates. One that no job has reached yet has a count of 0 until a worker visits."""
    unit.load_cells(limit.gate for limit in limits)
    unit.hints = True
    return [gates.look(unit, limit) for limit in limits]


def pause(unit: UnitOfWork, limits: Sequence[Limit], seconds: float | None) -> None:
    """A pause never shortens an earlier one."""
    until, at = gates.FOR_EVER if seconds is None else unit.now + seconds, _gates(unit, limits)
    for gate in at:
        gate.paused_until = max(until, gate.paused_until or 0.0)
    lines.invite_and_save(unit, at)


def resume(unit: UnitOfWork, limits: Sequence[Limit]) -> None:
    for gate in (at := _gates(unit, limits)):
        gate.paused_until = None
    lines.invite_and_save(unit, at)


def override(unit: UnitOfWork, limits: Sequence[Limit], count: int | None) -> None:
    for gate in (at := _gates(unit, [each for each in limits if each.kind != "breaker"])):
        gate.override = count
    lines.invite_and_save(unit, at)
