"""The groups of failed jobs, and acting on just the failed jobs that a page counted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
from starlette.exceptions import HTTPException

from jobkeel.app.application import App
from jobkeel.engine.connection import Connection, distinct
from jobkeel.errors import WrongState
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.selection import Action
from jobkeel.model import checks, failures
from jobkeel.model.changes import CHUNK, Query, chunked
from jobkeel.model.grouping import ALL_FAILURES
from jobkeel.model.records import Record, State, failure_label
from jobkeel.policy import groups, lifecycle
from jobkeel.policy.unit_of_work import UnitOfWork

SAMPLE = 5  # the jobs that are read of each group
LONGEST_COMMIT = 60.0  # seconds from a job's failure until the store counts it


class Counted(NamedTuple):
    """The failed jobs that a page counted: a button carries this, and touches no other job."""

    connection: str
    label: str | None
    jobs: int
    moment: float


def target(*counted: Counted) -> str:
    return msgspec.json.encode(counted).decode()


def of_batch(app: App, batch: BatchInfo) -> Counted:
    now = app.connection(batch.connection).clock.now()
    return Counted(batch.connection, groups.BATCH + batch.id, batch.failed, now)


@dataclass
class Group:
    key: str
    counted: Counted
    sample: list[Record]
    latest: JobInfo

    @property
    def place(self) -> str:
        record = self.latest.record
        return failures.place_of(record.error) if record.error else ""

    @property
    def message(self) -> str:
        """The latest message. Where the sample has others, it is what they have in common."""
        message = error.message if (error := self.latest.public_error) else ""
        return failures.without_ids(message) if len(self._messages) > 1 else message

    @property
    def variety(self) -> str:
        """Words that warn of other messages than the latest, or none if there are no others."""
        if self.sample[0].encrypted:
            return "Encrypted messages, which may differ" if self.counted.jobs > 1 else ""
        if len(self._messages) > 1:
            return "Several messages"
        is_whole, message = self.counted.jobs <= len(self.sample), self.message
        return "" if is_whole or failures.without_ids(message) == message else "Ids may differ"

    @property
    def _messages(self) -> set[str]:
        return {job.error.message for job in self.sample if job.error and not job.encrypted}


class Listing(NamedTuple):
    groups: list[Group]
    everything: list[Counted]  # by connection
    has_more: bool


def listing(app: App, start: int, size: int, only: str | None = None) -> Listing:
    """A page of the groups, largest first."""
    found: list[tuple[str, Counted]] = []
    everything = []
    for connection in distinct(app.connections()) if only is None or checks.is_name(only) else ():
        connection.unit_of_work()  # it finishes an upgrade, which gives old failures their groups
        counts = connection.read(lambda store: store.failure_counts(start + size + 2, only))
        name, now = connection.name, connection.clock.now()
        everything.append(Counted(name, None, counts.pop(ALL_FAILURES, 0), now))
        found += [(key, Counted(name, failure_label(key), n, now)) for key, n in counts.items()]
    found.sort(key=lambda each: (each[1].jobs, each[0]), reverse=True)
    shown = []
    for key, counted in found[start : start + size]:
        connection = app.connection(counted.connection)
        if sample := _search(connection, counted.label, SAMPLE):
            latest = JobInfo(sample[0], app.registry, connection.name, connection.with_parts)
            shown.append(Group(key, counted, sample, latest))
    return Listing(shown, everything, len(found) > start + size)


def _search(
    connection: Connection, label: str | None, limit: int, before: int | None = None
) -> list[Record]:
    query = Query(states=(State.FAILED,), label=label, limit=limit, before=before)
    return connection.read(lambda store: store.search(query))


@dataclass
class Result:
    done: int = 0
    refused: int = 0
    reason: str = ""  # for the first that was refused
    gone: int = 0  # retried or deleted since they were counted


def act(app: App, sent: str, action: Action) -> Result:
    try:
        parts = msgspec.json.decode(sent, type=list[Counted])
    except (msgspec.DecodeError, UnicodeError):
        raise HTTPException(422, "This button is out of date. Reload the page.") from None
    result = Result()
    for counted in parts:
        connection = app.connection(counted.connection)
        for ids in _chunks_of(connection, counted):
            decide = partial(_act_on, ids=ids, until=counted.moment, action=action)
            done, reasons = connection.transact(decide, patience=60)
            result.done += done
            result.refused += len(reasons)
            result.reason = result.reason or next(iter(reasons), "")
    result.gone = sum(counted.jobs for counted in parts) - result.done - result.refused
    return result


def _chunks_of(connection: Connection, counted: Counted) -> Iterator[list[str]]:
    """The ids of the counted jobs.

    A job that failed just before the count may have been stored after it. So the latest failures
    come last, and only as many of them as the count has room for.
    """
    if counted.label is not None and not checks.is_name(counted.label, 300):
        return
    room, latest, before = counted.jobs, [], None
    while room > 0 and (page := _search(connection, counted.label, CHUNK, before)):
        ages = [(counted.moment - (job.finished or 0), job.id) for job in reversed(page)]
        latest += [(age, id) for age, id in ages if 0 <= age < LONGEST_COMMIT]
        if ids := [id for age, id in ages if age >= LONGEST_COMMIT][:room]:
            yield ids
        room, before = room - len(ids), page[-1].serial
    ids = [id for _, id in sorted(latest, reverse=True)[: max(room, 0)]]
    yield from chunked(ids)


def _act_on(
    unit: UnitOfWork, ids: list[str], until: float, action: Action
) -> tuple[int, list[str]]:
    """Return on how many it acted, and why it left each of the others that are still failed."""
    stored = unit.stale_jobs(ids).values()  # the write checks each job that it changes
    jobs = [job for job in stored if job.state is State.FAILED and (job.finished or 0) <= until]
    lifecycle.preload(unit, jobs)
    reasons = []
    for job in sorted(jobs, key=lambda job: job.serial):
        try:
            action(unit, job)
        except WrongState as error:
            reasons.append(str(error))
    return len(jobs) - len(reasons), reasons
