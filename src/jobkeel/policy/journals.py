"""Saving to a job's journal, and deleting from it."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.errors import ConfigurationError
from jobkeel.model import entries, parts
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, KeyRange, Reader
from jobkeel.model.entries import Entry
from jobkeel.model.records import NULL, ErrorRecord, Journal, Part, Record
from jobkeel.policy.unit_of_work import UnitOfWork

SWEEP = "sweep:"  # a timer that deletes the journal of a deleted job
SECOND_SWEEP_AFTER = 5.0


def of(job: Record) -> Journal:
    return job.journal or Journal(entries.journal_id(job))


def change(unit: UnitOfWork, stored: Record, **fields: object) -> Record:
    job = unit.edit(stored)
    job.journal = replace(of(job), **fields)
    return job


def light(unit: UnitOfWork, entry: Entry) -> Entry:
    """The entry as it is stored. A large one goes in a part, so that scans stay small."""
    error = entry.error
    size = len(error.message + error.traceback) + len(entry.exception) if error else 0
    if size + len(entry.value) <= parts.LARGE:
        return entry
    data = json.encode(entry)
    part = Part(parts.PART + unit.new_id(), len(data))
    unit.add_constant(part.cell, Raw(data))
    brief = error and ErrorRecord(error.type)
    return replace(entry, value=NULL, error=brief, exception=NULL, part=part)


def save(unit: UnitOfWork, running: Record, saved: Sequence[Entry]) -> list[Entry]:
    """Add entries for a run whose claim the caller checks. Most saves leave the record alone."""
    job = unit.after.get(running.id, running)
    if job.journal is None:
        job = change(unit, job)
    has_spent = job.failures or job.crashes or job.lost_runs or job.releases
    if has_spent and any(each.error is None for each in saved):
        job = unit.edit(job)  # a step has succeeded, so the job gets all its tries back
        job.failures = job.releases = job.crashes = job.lost_runs = 0
        job.retrying_since = job.retry_until = job.error = None
    journal = entries.journal_id(job)
    for entry in saved:
        unit.add_constant(entries.entry_key(journal, entry.number), light(unit, entry))
    return list(saved)


def save_checkpoint(unit: UnitOfWork, running: Record, checkpoint: Entry) -> list[Entry]:
    if running.journal is None:
        change(unit, running)
    key = entries.checkpoint_key(entries.journal_id(running))
    drop(unit, [key])
    unit.save_cell(key, light(unit, checkpoint))
    return [checkpoint]


def drop(unit: UnitOfWork, keys: Sequence[str]) -> None:
    unit.load_cells(keys)
    for key in keys:
        if entry := unit.stale_cell(key, Entry):  # deleting it checks it
            unit.delete_cell(key)
            if entry.part:
                unit.delete_constant(entry.part.cell)


def scan(reader: Reader, keys: KeyRange) -> Iterator[Entry]:
    """The entries in a range, highest key first, read a page at a time."""
    while True:
        [page] = reader.scan_ranges([keys], CHUNK)
        yield from (cell_value(cell, Entry) for cell in page)
        if len(page) < CHUNK:
            return
        keys = KeyRange(keys.prefix, page[-1].key)


def whole(reader: Reader, entry: Entry) -> Entry:
    """The entry with its large values, unless it has been deleted meanwhile."""
    cells = reader.cells([entry.part.cell]) if entry.part else ()
    return next((cell_value(cell, Entry) for cell in cells), entry)


def delete_with_jobs(unit: UnitOfWork, deleted: Iterable[Record]) -> None:
    journals = [job.journal for job in deleted if job.journal]
    unfinished = sweep(unit, [journal.id for journal in journals])
    for journal in journals:
        if journal.id in unfinished:
            sweep_later(unit, journal.id)
        elif journal.has_children:  # one may have stored its result since the scan
            sweep_later(unit, journal.id, SECOND_SWEEP_AFTER)


def sweep_later(unit: UnitOfWork, journal: str, delay: float = 0.0) -> None:
    key = SWEEP + unit.new_id()
    unit.expect_new_cell(key)
    unit.save_cell(key, journal, unit.now + delay)


def on_sweep_timers(unit: UnitOfWork, keys: list[str]) -> None:
    asked = {key: journal for key in keys if (journal := unit.cell(key, str))}
    unfinished = sweep(unit, list(set(asked.values())))
    for key, journal in asked.items():
        unit.save_cell(key, journal if journal in unfinished else None, unit.now)


def sweep(unit: UnitOfWork, journals: list[str]) -> set[str]:
    """Delete some cells of each journal. Return those that may have more."""
    most = max(16, 2 * CHUNK // max(1, len(journals)))
    pages = unit.stale_scan([KeyRange(entries.prefix(each)) for each in journals], most)
    drop(unit, [key for page in pages for key in page])
    return {each for each, page in zip(journals, pages, strict=True) if len(page) == most}


def find_step(reader: Reader, job: Record, step: str | int) -> int:
    """The number of the first entry with this name, or the number itself if there is one."""
    timeline = KeyRange(entries.timeline_prefix(entries.journal_id(job)))
    numbers: dict[str | int, int] = {}
    for entry in scan(reader, timeline):
        numbers[entry.name] = entry.number
        if entry.number == step:
            return entry.number
    if step not in numbers:
        known = ", ".join(map(str, sorted(numbers, key=numbers.__getitem__)[:20])) or "none"
        raise ConfigurationError(f"Job {job.id} has no step {step!r}. It has: {known}")
    return numbers[step]


def forget_from(unit: UnitOfWork, job: Record, number: int) -> bool:
    """Delete a chunk of the entries from this one on, latest first. Return whether all are gone."""
    # The edit makes this conflict with a retry of the job that comes at the same moment.
    journal = entries.journal_id(unit.edit(job))
    [page] = unit.stale_scan([KeyRange(entries.timeline_prefix(journal))], CHUNK)
    later = [key for key in page if key >= entries.entry_key(journal, number)]
    children = [entry.child for key in later if (entry := unit.stale_cell(key, Entry))]
    drop(unit, later + [entries.result_key(journal, child) for child in children if child])
    checkpoint = unit.cell(key := entries.checkpoint_key(journal), Entry)
    if checkpoint and checkpoint.number >= number:
        drop(unit, [key])
    return len(later) < CHUNK
