"""Applying changes in SQL. A change deletes the row that was read and inserts the new one.

So one checked DELETE is both the lock and the comparison, and a database needs only two
bulk statements. Every commit locks cells before jobs, and each in order of key.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes
from jobkeel.model.records import Record
from jobkeel.stores.sql.database import (
    DONE,
    MOST_BYTES,
    PAGE,
    Database,
    Row,
    Session,
    Statement,
    chunks,
    text,
)
from jobkeel.stores.sql.rows import (
    FAILURE_TALLY,
    LABEL,
    LIVE,
    NEW_CELL,
    NEW_LIVE,
    TALLY,
    Rows,
    done_rows,
    live_rows,
    size_of,
)

CHANGED = "a job or a cell changed after it was read"


class Commit:
    """It runs one statement after another, so it works on a caller's connection too.

    A subclass can save round trips by holding statements back until `_wait_for_answers`. So no
    query's rows are looked at before that call.
    """

    def __init__(self, database: Database, changes: Changes) -> None:
        self._database = database
        self._changes = changes

    def run(self) -> None:
        changes, database = self._changes, self._database
        if not changes:
            self._only_check()
            return
        if self.only_adds_plain_jobs():
            added = live_rows(database, changes.added)
            if (size := size_of(added)) <= MOST_BYTES:
                with database.writing(single=True, size=size) as session:
                    database.insert(session, database.live, NEW_LIVE, added)
                return
        self.write(Rows(database, changes))

    def write(self, rows: Rows) -> None:
        changes, database = self._changes, self._database
        with self._transaction(rows.size) as session:
            self._write_cells(session, rows)
            self._write_jobs(session, rows)
            # This comes after the insert, which waited for any job of that id that was finishing.
            given_ids = [] if changes.fresh else changes.added
            taken = self._ask_by_id(session, "1", database.done, given_ids)
            # These wait for no lock, and nor does anything after them, so they cause no deadlock.
            cells = {key: read for key, read in changes.read_cells.items() if read is not None}
            found = [
                session.query(sql + database.share_lock, values)
                for sql, values in self._read_checks(cells)
            ]
            serials = self._ask_by_id(session, "serial", database.live, rows.need_serials)
            self._wait_for_answers()
            if any(taken):
                raise Conflict("a finished job has this id")
            self._compare_reads(cells, found)
            self._use_serials(session, rows.need_serials, serials)

    def _transaction(self, size: int) -> AbstractContextManager[Session]:
        return self._database.writing(size=size)

    def _expect_deleted(self, deleted: int, expected: int) -> None:
        if deleted != expected:
            raise Conflict(CHANGED)

    def _wait_for_answers(self) -> None:
        """Here each statement was answered as it ran."""

    def only_adds_plain_jobs(self) -> bool:
        """The usual enqueue, which is one INSERT and so needs no transaction around it."""
        changes = self._changes
        return (
            changes.fresh
            and len(changes.added) <= self._database.rows_in_one_insert
            and not (changes.replaced or changes.deleted or changes.old_cells or changes.new_cells)
            and not (changes.read_jobs or changes.read_cells)
            and not any(job.finished or job.has_labels for job in changes.added)
        )

    def _insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        if rows:
            self._database.insert(session, table, columns, rows)

    def _write_cells(self, session: Session, rows: Rows) -> None:
        database = self._database
        for chunk in chunks(rows.old_cells, PAGE):
            deleted = database.delete_pairs(session, database.cells, "name, version", chunk)
            self._expect_deleted(deleted, len(chunk))
        self._insert(session, database.cells, NEW_CELL, rows.new_cells)
        for chunk in chunks(rows.absent_cells, PAGE):
            database.delete_pairs(session, database.cells, "name, version", chunk)

    def _write_jobs(self, session: Session, rows: Rows) -> None:
        database = self._database
        for statement in rows.copies:
            session.execute(*statement)
        for table, old in ((database.live, rows.old_live), (database.done, rows.old_done)):
            for chunk in chunks(old, PAGE):
                self._expect_deleted(database.delete_jobs(session, table, chunk), len(chunk))
        self._insert(session, database.live, LIVE, rows.live)
        self._insert(session, database.live, NEW_LIVE, rows.added)
        self._insert(session, database.done, DONE, rows.done)
        for pairs in chunks(rows.old_labels, PAGE):
            database.delete_pairs(session, database.labels, "label, position", pairs)
        self._insert(session, database.labels, LABEL, rows.new_labels)
        self._insert(session, database.tallies, TALLY, rows.tallies)
        self._insert(session, database.failure_tallies, FAILURE_TALLY, rows.failure_tallies)

    def _ask_by_id(
        self, session: Session, columns: str, table: str, jobs: Sequence[Record]
    ) -> list[Sequence[Row]]:
        answers = []
        for chunk in chunks(jobs, PAGE):
            among, values = self._database.among("id", [job.id for job in chunk])
            sql = f"SELECT {columns} FROM {table} WHERE {among}"
            answers.append(session.query(sql, values))
        return answers

    def _use_serials(
        self, session: Session, jobs: list[Record], answers: list[Sequence[Row]]
    ) -> None:
        """Label the added jobs, and move those that are already finished to their table."""
        database = self._database
        for job, serial in zip(jobs, sorted(row[0] for row in chain(*answers)), strict=True):
            job.serial = serial
        labels = [(label, job.serial, job.id) for job in jobs for label in job.labels]
        self._insert(session, database.labels, LABEL, labels)
        finished = [job for job in jobs if job.finished is not None]
        for chunk in chunks(finished, PAGE):
            database.delete_jobs(session, database.live, chunk)
        self._insert(session, database.done, DONE, done_rows(finished))

    def _read_checks(self, cells: Mapping[str, int | None]) -> list[Statement]:
        """Queries for the jobs and cells that were only read. A row is (is a job, key, number)."""
        database, statements = self._database, []
        for keys, column, selected, tables in (
            (self._changes.read_jobs, "id", "1, id, token", (database.live, database.done)),
            (cells, "name", "0, name, version", (database.cells,)),
        ):
            for chunk in chunks(list(keys), PAGE):
                among, values = database.among(column, chunk)
                for table in tables:
                    statements.append((f"SELECT {selected} FROM {table} WHERE {among}", [*values]))
        return statements

    def _compare_reads(self, cells: Mapping[str, int | None], answers: list[Sequence[Row]]) -> None:
        found = {(is_job, text(key)): number for is_job, key, number in chain(*answers)}
        for is_job, expected in enumerate((cells, self._changes.read_jobs)):
            if any(found.get((is_job, key)) != number for key, number in expected.items()):
                raise Conflict(CHANGED)

    def _only_check(self) -> None:
        """Nothing is written, so nothing need be locked, and the queries can be joined."""
        cells, found = self._changes.read_cells, []
        with self._database.reading() as session:
            for some in chunks(self._read_checks(cells), 10):
                sql = " UNION ALL ".join(part for part, _ in some)
                found.append(session.query(sql, [value for _, given in some for value in given]))
        self._compare_reads(cells, found)
