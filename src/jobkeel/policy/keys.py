"""Unique and debounce keys. A key is held by one unfinished job."""

from msgspec import Struct

from jobkeel.model.records import Record
from jobkeel.policy.ledger import Ledger

KEY = "key:"


class Holder(Struct, array_like=True):
    job: str
    until: float | None  # when unique_for lapses, or a debounce must stop waiting


def holder(ledger: Ledger, job: Record) -> Holder | None:
    """Whoever else holds the key that the job wants."""
    if job.key is None:
        return None
    held = ledger.cell(job.key.cell, Holder)
    if held is None or held.job == job.id:
        return None
    lapsed = job.key.mode != "debounce" and held.until is not None and held.until <= ledger.now
    return None if lapsed else held


def take(ledger: Ledger, job: Record) -> None:
    if job.key is not None:
        lifetime = job.key.lifetime
        until = None if lifetime is None else ledger.now + lifetime
        ledger.save_cell(job.key.cell, Holder(job.id, until))


def free(ledger: Ledger, job: Record) -> None:
    if job.key is not None:
        held = ledger.cell(job.key.cell, Holder)
        if held is not None and held.job == job.id:
            ledger.delete_cell(job.key.cell)
