"""Unique and debounce keys. A key is held by one unfinished job.

A key has a cell for each of the job's names and encryption keys. A job takes all of them, and is
a duplicate if any is held, so that code from before and after a change sees the other's jobs.
"""

from msgspec import Struct

from jobkeel.model.records import Record, State
from jobkeel.policy.unit_of_work import UnitOfWork

KEY = "key:"


class Holder(Struct, array_like=True, omit_defaults=True):
    job: str
    until: float | None  # when unique_for lapses, or a debounce must stop waiting


def holder(unit: UnitOfWork, job: Record) -> Holder | None:
    """Whoever else holds the key that the job wants."""
    if job.key is None:
        return None
    found = filter(None, (unit.cell(cell, Holder) for cell in job.key.cells))
    others = list({held.job: held for held in found if held.job != job.id}.values())
    if job.key.mode != "debounce":
        others = [held for held in others if held.until is None or held.until > unit.now]
    elif len(others) > 1:  # prefer one that can still take the call's arguments
        others.sort(key=lambda held: _has_begun(unit.job(held.job)))
    return others[0] if others else None


def _has_begun(job: Record | None) -> bool:
    return job is None or job.state is State.RUNNING or job.runs > 0


def take(unit: UnitOfWork, job: Record) -> None:
    if job.key is not None:
        lifetime = job.key.lifetime
        until = None if lifetime is None else unit.now + lifetime
        for cell in job.key.cells:
            unit.save_cell(cell, Holder(job.id, until))


def free(unit: UnitOfWork, job: Record) -> None:
    for cell in job.key.cells if job.key is not None else ():
        held = unit.cell(cell, Holder)
        if held is not None and held.job == job.id:
            unit.delete_cell(cell)
