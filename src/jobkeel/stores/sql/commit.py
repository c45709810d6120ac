"""Applying changes in SQL. A change deletes the row that was read and inserts the new one.

So one checked DELETE is both the lock and the comparison, and a database needs only two
bulk statements. Cells come before jobs, and each in order of key: that is the one lock order.
"""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, itemgetter

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes
from jobkeel.model.grouping import alike
from jobkeel.model.records import Record, encode_record
from jobkeel.stores.sql.database import (
    DONE,
    MOST_BYTES,
    PAGE,
    Database,
    Row,
    Session,
    chunks,
    insertion,
)

NEW_LIVE = "id, name, queue, state, lane, place, token, worker, body"
LIVE = f"serial, {NEW_LIVE}"
TALLY = "queue, state, name, amount"
NEW_CELL = "name, version, due, value"


def _done_rows(jobs: Sequence[Record]) -> list[Row]:
    return [
        (
            job.serial,
            job.id,
            job.name,
            job.queue,
            str(job.state),
            job.finished,
            job.expires,
            job.token,
            encode_record(job),
        )
        for job in jobs
    ]


def _tally_rows(entering: Sequence[Record], leaving: Sequence[Record]) -> list[Row]:
    tallies: Counter[Row] = Counter()
    for sign, jobs in ((1, entering), (-1, leaving)):
        for kind, group in alike(jobs, attrgetter("queue", "state", "name")).items():
            tallies[kind] += sign * len(group)
    return [(queue, str(state), name, n) for (queue, state, name), n in tallies.items() if n]


class Commit:
    def __init__(self, database: Database, changes: Changes) -> None:
        self._database = database
        self._changes = changes
        self._prefix = database.prefix

    def run(self) -> None:
        changes = self._changes
        if not changes:
            with self._database.reading() as session:
                self._check_reads(session, lock="")
            return
        # Rows are built first, to keep the transaction short.
        added = self._live_rows(changes.added)
        followed = [job for job in changes.added if job.finished or job.has_labels]
        if not followed and self._is_one_statement(added):
            with self._database.writing(single=True) as session:
                self._insert_at_once(session, added)
            return
        old = [before for before, _ in changes.replaced] + changes.deleted
        old.sort(key=attrgetter("id"))
        unfinished = [job for _, job in changes.replaced if job.finished is None]
        finished = [pair for pair in changes.replaced if pair[1].finished is not None]
        ending = [job for before, job in finished if before.finished is None]
        amended = [job for before, job in finished if before.finished is not None]
        rows = zip(unfinished, self._live_rows(unfinished), strict=True)
        live = [(job.serial, *row) for job, row in rows]
        reopened = [job for job in old if job.finished is not None]
        copies, uncopied = self._database.copies(ending)
        done = _done_rows(uncopied + amended)
        born_finished = [job for job in followed if job.finished]
        counted = _tally_rows(ending + amended + born_finished, reopened)
        with self._database.writing() as session:
            self._write_cells(session)
            for statement in copies:
                session.execute(*statement)
            self._delete(session, self._database.live, [j for j in old if j.finished is None])
            self._delete(session, self._database.done, reopened)
            self._insert(session, "live", LIVE, live)
            self._insert(session, "live", NEW_LIVE, added)
            if not changes.fresh:
                self._refuse_finished_ids(session)
            self._insert(session, "done", DONE, done + self._follow_added(session, followed))
            self._delete_labels(session)
            self._insert(session, "tallies", TALLY, counted)
            self._check_reads(session, self._database.share_lock)

    def _live_rows(self, jobs: Sequence[Record]) -> list[Row]:
        body = self._database.live_body
        return [
            (j.id, j.name, j.queue, str(j.state), j.lane, j.rank, j.token, j.worker, body(j))
            for j in jobs
        ]

    def _is_one_statement(self, added: list[Row]) -> bool:
        changes = self._changes
        if changes.replaced or changes.deleted or changes.old_cells:
            return False
        if changes.read_jobs or changes.read_cells:
            return False
        if changes.new_cells and not (
            len(added) == len(changes.new_cells) == 1
            and changes.fresh_cells
            and self._database.chains_inserts
        ):
            return False
        return (
            changes.fresh
            and 0 < len(added) <= self._database.rows_in_one_insert
            and sum([len(row[-1]) for row in added]) <= MOST_BYTES
        )

    def _insert_at_once(self, session: Session, added: list[Row]) -> None:
        """The usual enqueue, in one round trip. With a broker it has one cell too."""
        if not self._changes.new_cells:
            self._database.insert(session, self._database.live, NEW_LIVE, added)
            return
        cell, cell_values = insertion(f"{self._prefix}_cells", NEW_CELL, self._cell_rows())
        job, job_values = insertion(self._database.live, NEW_LIVE, added)
        session.execute(f"WITH cell AS ({cell}) {job}", cell_values + job_values)

    def _cell_rows(self) -> list[Row]:
        return [(cell.key, cell.version, cell.due, cell.value) for cell in self._changes.new_cells]

    def _insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        if rows:
            self._database.insert(session, f"{self._prefix}_{table}", columns, rows)

    def _delete(self, session: Session, table: str, jobs: Sequence[Record]) -> None:
        for chunk in chunks(jobs, PAGE):
            if self._database.delete_jobs(session, table, chunk) != len(chunk):
                raise Conflict("a job changed after it was read")

    def _write_cells(self, session: Session) -> None:
        table = f"{self._prefix}_cells"
        for chunk in chunks([(cell.key, cell.version) for cell in self._changes.old_cells], PAGE):
            if self._database.delete_pairs(session, table, "name, version", chunk) != len(chunk):
                raise Conflict("a cell changed after it was read")
        # No lock can be taken on an absent row, so a stand-in takes its key for a moment.
        absent = [key for key, version in self._changes.read_cells.items() if version is None]
        rows = self._cell_rows() + [(key, 0, None, b"") for key in absent]
        self._insert(session, "cells", NEW_CELL, sorted(rows, key=itemgetter(0)))
        for chunk in chunks([(key, 0) for key in absent], PAGE):
            self._database.delete_pairs(session, table, "name, version", chunk)

    def _check_reads(self, session: Session, lock: str) -> None:
        """It comes last and waits for no lock, so it can be part of no deadlock."""
        changes, database = self._changes, self._database
        cells = {
            key: version
            for key, version in changes.read_cells.items()
            if version is not None or not changes
        }
        for expected, columns, tables in (
            (cells, "name, version", [f"{self._prefix}_cells"]),
            (changes.read_jobs, "id, token", [database.live, database.done]),
        ):
            for keys in chunks(list(expected), PAGE):
                among, values = database.among(columns.partition(",")[0], keys)
                found: dict[str, int] = {}
                for table in tables:
                    sql = f"SELECT {columns} FROM {table} WHERE {among}{lock}"
                    found.update((key, number) for key, number in session.query(sql, values))
                if any(found.get(key) != expected[key] for key in keys):
                    raise Conflict("a job or a cell changed after it was read")

    def _refuse_finished_ids(self, session: Session) -> None:
        """Runs after the insert, which waited for any job of the same id that was finishing."""
        for chunk in chunks([job.id for job in self._changes.added], PAGE):
            among, values = self._database.among("id", chunk)
            if session.query(f"SELECT 1 FROM {self._database.done} WHERE {among} LIMIT 1", values):
                raise Conflict("a finished job has this id")

    def _follow_added(self, session: Session, jobs: list[Record]) -> list[Row]:
        """Do what needs the added jobs' serials. Return the rows of those born finished."""
        for chunk in chunks(jobs, PAGE):
            among, values = self._database.among("id", [job.id for job in chunk])
            rows = session.query(f"SELECT serial FROM {self._database.live} WHERE {among}", values)
            for job, serial in zip(chunk, sorted(row[0] for row in rows), strict=True):
                job.serial = serial
        labels = [(label, job.serial, job.id) for job in jobs for label in job.labels]
        self._insert(session, "labels", "label, position, job", labels)
        finished = [job for job in jobs if job.finished is not None]
        self._delete(session, self._database.live, finished)
        return _done_rows(finished)

    def _delete_labels(self, session: Session) -> None:
        pairs = [(label, job.serial) for job in self._changes.deleted for label in job.labels]
        for chunk in chunks(pairs, PAGE):
            self._database.delete_pairs(session, f"{self._prefix}_labels", "label, position", chunk)
