"""A job's journal: the cells that keep its steps, waits, signals and children's results.

All of one journal's keys share a prefix, so one scan reads them and one sweep deletes them.
"""

from typing import Literal

from msgspec import Raw, Struct

from jobkeel.model.ids import digest
from jobkeel.model.records import NULL, ErrorRecord, Part, Record

ENTRY = "entry:"
MOST_ENTRIES = 100_000  # steps and waits of one job, and as many children
MOST_UNRECEIVED = 10_000
_LAST_PLACE = 10**17 - 1
Kind = Literal["step", "sleep", "signal", "child", "gather", "checkpoint", "result"]


class Entry(Struct, omit_defaults=True, gc=False):
    """One saved fact. A later entry for the same call replaces an earlier one."""

    kind: Kind
    name: str
    number: int = 0  # its place in the journal
    first: int = 0  # the number of the entry that it replaces, if any
    call: Raw = NULL  # a `SavedCall`
    started: float = 0.0
    finished: float | None = None
    value: Raw = NULL
    error: ErrorRecord | None = None
    exception: Raw = NULL  # what it takes to raise the error again
    was_caught: bool = False  # the job went on after the error, so later runs must meet it too
    until: float | None = None
    child: str | None = None
    encrypted: bool = False  # its call, value and exception are, and its error's text
    part: Part | None = None  # holds the whole entry, if that is large


class SavedCall(Struct, frozen=True, array_like=True, gc=False):
    """How a later run knows an entry. Both fields can betray arguments, so both are encrypted."""

    identity: str
    arguments: str = ""  # a digest


def journal_id(job: Record) -> str:
    """It differs from that of a deleted job with the same id, and needs no write to be known."""
    return job.journal.id if job.journal else digest(job.id, repr(job.created))[:24]


def prefix(journal: str) -> str:
    return f"{ENTRY}{journal}:"


def checkpoint_key(journal: str) -> str:
    return prefix(journal) + "c"


def timeline_prefix(journal: str) -> str:
    return prefix(journal) + "e"


def entry_key(journal: str, number: int) -> str:
    return f"{ENTRY}{journal}:e{number:010}"


def result_key(journal: str, child: str) -> str:
    return f"{ENTRY}{journal}:r{child}"


def signals_prefix(journal: str, name: str | None = None) -> str:
    """Signals sort above all else in a journal, so that a run can read the rest without them."""
    return prefix(journal) + "s" + ("" if name is None else digest(name)[:16])


def signal_key(journal: str, name: str, place: int, unique: str) -> str:
    """Places run backward, as a scan gives the highest key first."""
    return f"{signals_prefix(journal, name)}{_LAST_PLACE - place:017}{unique}"
