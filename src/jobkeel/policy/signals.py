"""Signals: each name has a queue of cells in the job's journal."""

from msgspec import Struct
from msgspec.structs import replace

from jobkeel.errors import JobNotFound, WrongState
from jobkeel.model import entries
from jobkeel.model.changes import KeyRange
from jobkeel.model.entries import MOST_UNRECEIVED, Entry
from jobkeel.model.plans import Signal
from jobkeel.model.records import Record
from jobkeel.policy import journals, waits
from jobkeel.policy.unit_of_work import UnitOfWork

NOTICE = "notice:"


class Notice(Struct):
    """Tells a job of a signal from a caller's transaction, which must not lock the job."""

    job: str
    journal: str
    name: str
    place: int


def check(job_id: str, job: Record | None) -> Record:
    if job is None:
        raise JobNotFound(f"There is no job {job_id!r}. It may have been pruned or deleted.")
    if job.finished is not None:
        raise WrongState(f"Job {job.id} is {job.state}, so it cannot receive a signal.")
    if job.journal and job.journal.unreceived >= MOST_UNRECEIVED:
        raise WrongState(
            f"Job {job.id} has {MOST_UNRECEIVED:,} signals that it has not received, which is the "
            "limit. Wait until it has received some, or send fewer and larger ones."
        )
    return job


def send(unit: UnitOfWork, signal: Signal, *, is_accepted: bool) -> None:
    """A signal that was accepted earlier, and is stored only now, can no longer be refused."""
    job = unit.job(signal.job)
    if not is_accepted:
        job = check(signal.job, job)
    elif job is None:
        return
    journal = journals.of(job)
    place = max(round(unit.arrivals.next(unit.now) * 1e6), journal.last_signal + 1)
    sent = Entry("signal", signal.name, started=unit.now, value=signal.value)
    sent.encrypted = signal.encrypted
    key = entries.signal_key(journal.id, signal.name, place, unit.new_id())
    unit.add_constant(key, journals.light(unit, sent))
    notice = Notice(job.id, journal.id, signal.name, place)
    if unit.joined:
        unit.expect_new_cell(key := NOTICE + unit.new_id())
        unit.save_cell(key, notice, unit.now)
        unit.hints = True
    else:
        _tell(unit, job, notice)


def _tell(unit: UnitOfWork, stored: Record, notice: Notice) -> None:
    journal = journals.of(unit.edit(stored))
    place = max(notice.place, journal.last_signal)
    job = journals.change(unit, stored, unreceived=journal.unreceived + 1, last_signal=place)
    if (wait := waits.wait_of(job)) and notice.name in wait.signals:
        waits.wake(unit, job)


def on_notices(unit: UnitOfWork, keys: list[str]) -> None:
    notices = [notice for key in keys if (notice := unit.cell(key, Notice))]
    unit.delete_cells(keys)
    jobs = unit.jobs({notice.job for notice in notices})
    for notice in notices:
        if (job := jobs.get(notice.job)) and entries.journal_id(job) == notice.journal:
            _tell(unit, job, notice)
        else:
            journals.sweep_later(unit, notice.journal)


def receive(unit: UnitOfWork, running: Record, waiting: Entry) -> Entry | None:
    """Take the next signal that came in time, and return `waiting` with its value."""
    queue = KeyRange(entries.signals_prefix(entries.journal_id(running), waiting.name))
    # The scan may be stale. A signal that it misses either changed the job's token, so that the
    # commit conflicts, or is from a caller's transaction and counts as sent later.
    for key in unit.stale_scan([queue], 1 + len(unit.changed_cells))[0]:
        if (sent := unit.stale_cell(key, Entry)) is None:
            continue  # another task of the job has taken it in this commit
        if waiting.until is not None and sent.started > waiting.until:
            break
        value = unit.stale_cell(sent.part.cell, Entry) if sent.part else sent
        assert value is not None
        journals.drop(unit, [key])
        unreceived = journals.of(unit.edit(running)).unreceived - 1
        journals.change(unit, running, unreceived=unreceived)
        return replace(waiting, value=value.value, finished=unit.now)
    return None
