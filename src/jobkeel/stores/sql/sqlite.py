"""The SQLite dialect: a file of jobkeel's own, or memory for the test modes."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from jobkeel.errors import ConfigurationError, Conflict, StoreError, StoreFull, StoreUnavailable
from jobkeel.model.changes import Changes
from jobkeel.model.records import Record, encode_record, load_record
from jobkeel.stores.pool import Pool
from jobkeel.stores.sql import sqlite_bulk
from jobkeel.stores.sql.commit import Commit
from jobkeel.stores.sql.database import (
    Database,
    Identity,
    Row,
    Session,
    Statement,
    flat,
    insertion,
    savepoint,
)
from jobkeel.stores.sql.poller import Poller
from jobkeel.stores.sql.sqlite_lock import DEADLINE, fork_guard, write_lock

OLDEST = (3, 35)
SETTINGS = {
    "synchronous": "FULL",
    "fullfsync": "ON",
    "wal_autocheckpoint": 200,  # pages; a commit that makes the log grow costs twice as much
    "journal_size_limit": 64 * 2**20,
    # Each job leaves a deleted row behind, and some builds would write zeros over every one.
    "secure_delete": "FAST",
    "temp_store": "MEMORY",
    "cache_size": -6000,  # KiB: the pages of one claim and one write
}
WORKER_LOG_PAGES = 4000


class SqliteSession:
    def __init__(self, connection: sqlite3.Connection, description: str) -> None:
        self.connection = connection
        self.close = connection.close
        self._description = description

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise _translate(error, self._description) from error

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        try:
            return self.connection.execute(sql, parameters).rowcount
        except sqlite3.Error as error:
            raise _translate(error, self._description) from error


def _translate(error: sqlite3.Error | OSError, description: str) -> StoreError:
    if isinstance(error, sqlite3.IntegrityError):
        return Conflict(str(error))
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return StoreFull(f"The store {description} is full. Free some disk space.")
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR):
        return StoreUnavailable(f"The store {description} cannot be used now: {error}")
    return StoreError(f"The store {description} cannot be used: {error}")


@cache
def _refuse_unfit_library() -> None:
    with closing(sqlite3.connect(":memory:")) as connection, suppress(sqlite3.OperationalError):
        connection.execute("SELECT json(1)")  # before 3.38, a build could lack it
        if sqlite3.sqlite_version_info >= OLDEST:
            return
    raise ConfigurationError(
        "jobkeel needs SQLite 3.35 or later, with its JSON functions. This Python has "
        f"{sqlite3.sqlite_version}. Use another Python, or another store."
    )


def _in_few_sizes(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Compiling a statement of many rows costs as much as running it, so its sizes must repeat."""
    start = 0
    while remaining := len(rows) - start:
        size = min(4 ** ((remaining.bit_length() - 1) // 2), 256)
        yield rows[start : start + size]
        start += size


class SqliteDatabase(Database):
    title = "SQLite"
    dialect = "sqlite"
    now = "jobkeel_now()"  # SQLite's own clock gives only milliseconds
    live_record = f"{Database.live_record}, lane"  # which `live_body` leaves out
    done_record = f"{Database.done_record}, '' AS lane"
    outbox_layout = (
        "(serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, target TEXT NOT NULL, "
        "created REAL NOT NULL, body BLOB NOT NULL)"
    )
    migrates_itself = is_file = True
    rows_in_one_insert = 1
    ordered_join = "CROSS JOIN"

    def __init__(self, path: Path | None, prefix: str) -> None:
        super().__init__(prefix)
        _refuse_unfit_library()
        self.path = path and path.resolve()
        self.description = f"sqlite:///{self.path}" if path else "in memory"
        self._lock = write_lock(self.path)
        # A connection's cache is dropped whenever another one writes, so one does all writing.
        self._writers = Pool(self._connect, math.inf)
        self._readers = Pool(self._connect, math.inf)
        self._prepared = self.is_in_memory = path is None
        self._hints = 0
        if path is not None:
            fork_guard.close_before_fork(self.close)

    def _connect(self) -> SqliteSession:
        try:
            connection = sqlite3.connect(
                self.path or ":memory:",
                timeout=DEADLINE,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=128,
            )
        except sqlite3.Error as error:
            raise _translate(error, self.description) from error
        connection.create_function("jobkeel_now", 0, time.time)
        session = SqliteSession(connection, self.description)
        for name, value in SETTINGS.items():
            session.query(f"PRAGMA {name} = {value}")
        return session

    def _prepare_file(self) -> None:
        assert self.path is not None
        # A file in use is ready, so a new reader need not wait for a writer.
        self._prepared = self.path.exists() and Path(f"{self.path}-wal").exists()
        if self._prepared:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock:
                # Closing a descriptor of a database that is open would drop its locks.
                if not self.path.exists():
                    os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
                with self._writers.lend() as session:
                    mode = session.query("PRAGMA journal_mode = WAL")[0][0]
        except OSError as error:
            raise _translate(error, self.description) from error
        if mode != "wal":
            raise StoreError(f"The store {self.description} cannot use WAL. Use a local disk.")
        self._prepared = True

    @contextmanager
    def reading(self, *, patient: bool = False) -> Iterator[SqliteSession]:
        if self.path is None:
            with self.writing(single=True) as session:
                yield session
            return
        with fork_guard:
            if not self._prepared:
                self._prepare_file()
            with self._readers.lend() as session:
                yield session

    @contextmanager
    def writing(self, *, single: bool = False, size: int = 0) -> Iterator[SqliteSession]:
        with fork_guard:
            if not self._prepared:
                self._prepare_file()
            with self._lock:
                session = self._writers.take()
                try:
                    if not single:
                        session.execute("BEGIN IMMEDIATE")
                    yield session
                    if not single:
                        session.execute("COMMIT")
                finally:
                    if session.connection.in_transaction:
                        session.execute("ROLLBACK")
                    self._writers.give_back(session)

    @contextmanager
    def frozen(self) -> Iterator[Session]:
        with self.reading() as session:
            session.execute("BEGIN")
            try:
                yield session
            finally:
                session.execute("ROLLBACK")

    def migrating(self) -> AbstractContextManager[Session]:
        return self.writing()

    def has_table(self, session: Session, table: str) -> bool:
        return bool(session.query("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)))

    def identity(self, table: str, session: Session | None = None) -> Identity:
        file = self.path if session is None else session.query("PRAGMA database_list")[0][2]
        return Identity(str(Path(os.fsdecode(file)).resolve()) if file else "", table)

    def delete_pairs(self, session: Session, table: str, columns: str, pairs: Sequence[Row]) -> int:
        # Without the SELECT, SQLite scans the table; without the casts, it seeks by one column.
        first = "CAST(column1 AS TEXT)" if isinstance(pairs[0][0], str) else "column1"
        deleted = 0
        for chunk in _in_few_sizes(pairs):
            rows = ",".join(["(?,?)"] * len(chunk))
            values = f"SELECT {first}, CAST(column2 AS INTEGER) FROM (VALUES {rows})"
            sql = f"DELETE FROM {table} WHERE ({columns}) IN ({values})"
            deleted += session.execute(sql, flat(chunk))
        return deleted

    def delete_jobs(self, session: Session, table: str, jobs: Sequence[Record]) -> int:
        return sqlite_bulk.delete(session, table, jobs)

    def query_each(self, session: Session, sql: str, each: Sequence[Row]) -> Sequence[Row]:
        with savepoint(session) if len(each) > 1 else nullcontext():  # all see one instant
            return super().query_each(session, sql, each)

    def live_body(self, job: Record) -> bytes:
        """Leave out what has a column, as a claim and a finish each log the whole row."""
        return encode_record(replace(job, lane="", token=0))

    def copies(self, ending: list[Record]) -> tuple[list[Statement], list[Record]]:
        return list(sqlite_bulk.copies(self.live, self.done, ending)), []

    def insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        for chunk in _in_few_sizes(rows):
            session.execute(*insertion(table, columns, chunk))

    def of_kinds(
        self,
        session: Session,
        kinds: Sequence[Row],
        tests: Mapping[str, object],
        order: str,
        depth: int,
    ) -> Sequence[Row]:
        kind = [f"json_extract(kind.value, '$[{part}]')" for part in range(3)]
        return session.query(
            "SELECT job.serial, job.id, job.state, job.queue, job.name FROM json_each(?) AS kind "
            f"CROSS JOIN {self.done} AS job "
            f"ON job.serial IN ({self.of_kind('serial', kind, tests, order)})",
            [json.encode(kinds).decode(), *tests.values(), depth],
        )

    def commit(self, changes: Changes) -> None:
        Commit(self, changes).run()

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        front = self.front("serial, token, body")
        with self.writing() as session:
            # A worker's batches write the same pages again and again: a longer log saves copies.
            session.query(f"PRAGMA wal_autocheckpoint = {WORKER_LOG_PAGES}")
            if self.path is not None and time.time() > until:
                return []
            claimed = {
                lane: sqlite_bulk.claim(session, self.live, front, worker, (lane, count))
                for lane, count in quotas.items()
            }
        return [
            load_record(body, serial, token, worker, lane)
            for lane, rows in claimed.items()
            for body, serial, token in rows
        ]

    def notify(self) -> None:
        self._hints += 1  # other processes see every commit by themselves

    def listen(self) -> Poller:
        return Poller(self._version, pauses=(0.004, 0.025))

    def _version(self) -> object:
        """A value that changes with each hint, and with each commit of another process."""
        with fork_guard:
            if not self._lock.threads.acquire(blocking=False):
                return None
            try:
                with self._writers.lend() as session:
                    return self._hints, session, session.query("PRAGMA data_version")
            finally:
                self._lock.threads.release()

    def tidy(self) -> None:
        """Forget any ANALYZE: a queue's statistics go stale at once, and then cause scans."""
        with self.reading() as session:
            is_analysed = self.has_table(session, "sqlite_stat1")
        if is_analysed:
            with self.writing() as session:
                session.execute("DROP TABLE IF EXISTS sqlite_stat1")
            self.close()

    def close(self) -> None:
        if self.path is not None:
            self._readers.clear()
            self._writers.clear()


class SqliteFile(SqliteDatabase):
    """An application's file, for its outbox. The store's connections would change its settings."""

    def __init__(self, path: Path, prefix: str) -> None:
        Database.__init__(self, prefix)
        self.path, self.description = path.resolve(), f"sqlite:///{path}"

    @contextmanager
    def reading(self, *, patient: bool = False) -> Iterator[SqliteSession]:
        try:
            connection = sqlite3.connect(str(self.path), timeout=4, isolation_level=None)
        except sqlite3.Error as error:
            raise StoreError(f"The outbox {self.description} cannot be used: {error}") from None
        with closing(connection):
            yield SqliteSession(connection, self.description)

    migrating = reading

    def has_own_table(self, table: str) -> bool:
        if not (self.path and self.path.exists()):  # a connection would create it
            return False
        with self.reading() as session:
            return self.has_table(session, table)

    def close(self) -> None:
        """It keeps no connection."""
