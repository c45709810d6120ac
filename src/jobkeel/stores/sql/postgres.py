"""The PostgreSQL dialect. It keeps no state in a connection, so a transaction pooler is fine."""

import time
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from jobkeel.errors import (
    Conflict,
    SchemaError,
    StoreError,
    StoreFull,
    StoreUnavailable,
)
from jobkeel.model.changes import Changes, Position
from jobkeel.model.records import Record, load_record
from jobkeel.stores.pool import Pool, split_pool_size
from jobkeel.stores.protocol import CONNECT_TIMEOUT, PATIENT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.sql import postgres_commit
from jobkeel.stores.sql.caller import CONFLICTS
from jobkeel.stores.sql.commit import Commit
from jobkeel.stores.sql.database import (
    SLOWEST_WRITE,
    Database,
    Row,
    Session,
    savepoint,
    statement_sized,
)
from jobkeel.stores.sql.postgres_vacuum import Vacuum
from jobkeel.stores.sql.rows import Rows
from jobkeel.stores.url_errors import invalid, redact, scrub
from jobkeel.wording import command

# A list is sent as one string, which costs far less than adapting an array.
JOINER, SPLIT = "\x1e", "string_to_array(?, E'\\x1e')"
TYPES = {
    **dict.fromkeys(("serial", "token", "version", "position", "amount"), "int8"),
    **dict.fromkeys(("place", "finished", "expires", "due"), "float8"),
    **dict.fromkeys(("body", "value"), "bytea"),
}
# Every statement of a commit goes by key, whatever the statistics say. The last timeout frees
# the locks of a client that froze or was cut off.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; "
    "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; "
    "SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = '{}s'"
)
LONGEST_PAUSE = 4  # seconds between the statements of a transaction


class TimedConnection(psycopg.Connection[Any]):
    """Gives up after a silence, as a broken network may never say that it is broken.

    A large read or write can take longer, for as long as its bytes keep moving.
    """

    reply_timeout = REPLY_TIMEOUT

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(self._until_silent(gen) if timeout is None else gen, interval, timeout)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            wanted, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.reply_timeout:
                    raise psycopg.OperationalError(f"no answer in {self.reply_timeout:g} s")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return "".join([first, *(f"${n}{part}" for n, part in enumerate(rest, 1))]).encode()


def translate(error: Exception, state: str | None, url: str) -> StoreError:
    """jobkeel's error for a driver's, by its SQLSTATE."""
    message, where = scrub(str(error), url), f"The PostgreSQL store {redact(url)}"
    if state in CONFLICTS:
        return Conflict(message)
    if state in ("42P01", "42883"):
        return SchemaError(f"{where} lacks jobkeel's tables. Run: {command('migrate')}")
    if state == "53100":
        return StoreFull(f"{where} is full. Free some disk space. ({message})")
    if state is None or state.startswith(("08", "25", "53", "57")):
        return StoreUnavailable(f"{where} is unreachable: {message}. Check the URL and the server.")
    return StoreError(f"{where} refused: {message}")


class PostgresSession:
    def __init__(self, connection: TimedConnection) -> None:
        self.connection = connection
        self.close = connection.close
        self.cursor = psycopg.RawCursor(connection)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        return self.cursor.execute(_numbered(sql), parameters, binary=True).fetchall()

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self.cursor.execute(_numbered(sql), parameters or None).rowcount

    def copy(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        sql = f"COPY {table} ({columns}) FROM STDIN (FORMAT BINARY)"
        with self.cursor.copy(sql.encode()) as copy:
            copy.set_types([TYPES.get(column, "text") for column in columns.split(", ")])
            for row in rows:
                copy.write_row(row)


def _delete_by_key(
    session: Session, table: str, columns: str, pairs: Sequence[Row], ending: str
) -> int:
    """`ending` stops the planner from turning the look-ups into a join, which can be quadratic."""
    arrays = ", ".join(f"{SPLIT}::{TYPES.get(name, 'text')}[]" for name in columns.split(", "))
    return session.execute(
        f"DELETE FROM {table} WHERE ctid = ANY(ARRAY("
        f"SELECT found.ctid FROM unnest({arrays}) AS given(first, second), LATERAL ("
        f"SELECT ctid FROM {table} WHERE ({columns}) = (first, second) {ending}) AS found))",
        [JOINER.join(map(str, column)) for column in zip(*pairs, strict=True)],
    )


class PostgresDatabase(Database):
    title = "PostgreSQL"
    dialect = "postgres"
    identity_query = (
        "SELECT extract(epoch FROM pg_postmaster_start_time())::text || current_database(), "
        "to_regclass(?::text)::oid::text"
    )
    outbox_layout = (
        "(serial bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE, "
        "target text NOT NULL, created float8 NOT NULL, body bytea NOT NULL)"
    )
    share_lock = " FOR SHARE SKIP LOCKED"
    update_lock = " FOR UPDATE SKIP LOCKED"
    now = "extract(epoch FROM clock_timestamp())::float8"

    def __init__(self, url: str, prefix: str) -> None:
        super().__init__(prefix)
        self.url, pool_size = split_pool_size("postgresql://" + url.partition("://")[2])
        self.description = redact(self.url)
        try:
            given = conninfo_to_dict(self.url)
        except psycopg.Error as error:
            raise invalid(self.url, str(error)) from None
        self._options: dict[str, Any] = {
            "connect_timeout": CONNECT_TIMEOUT,
            "application_name": "jobkeel",
            "keepalives_idle": 10,
            **given,
            "client_encoding": "UTF8",
        }
        self._pool = Pool(self._connect, size=pool_size, description=self.description)
        self._vacuums = {table: Vacuum(table) for table in (self.live, self.cells, self.tallies)}
        self._is_read_committed = True  # the server's default isolation, until it shows another

    def _connect(self) -> PostgresSession:
        return PostgresSession(
            TimedConnection.connect(autocommit=True, prepare_threshold=None, **self._options)
        )

    @contextmanager
    def _session(
        self, begin: str | None, *, patient: bool = False, extra_time: float = 0
    ) -> Iterator[PostgresSession]:
        try:
            session = self._pool.take(slow=patient or extra_time > 1)
            try:
                timeout = PATIENT_TIMEOUT if patient else REPLY_TIMEOUT
                session.connection.reply_timeout = timeout + extra_time
                if begin:
                    session.execute(begin)
                yield session
                if begin:
                    session.execute("COMMIT")
            finally:
                self._put_away(session)
        except psycopg.Error as error:
            translated = translate(error, error.sqlstate, self.url)
            if isinstance(translated, StoreUnavailable):
                self._pool.clear()  # what ended this connection has most likely ended the rest
            raise translated from None

    def _put_away(self, session: PostgresSession) -> None:
        status, statuses = session.connection.pgconn, psycopg.pq.TransactionStatus
        try:
            if status.transaction_status in (statuses.INTRANS, statuses.INERROR):
                with suppress(psycopg.Error):
                    session.execute("ROLLBACK")
        finally:
            if status.transaction_status == statuses.IDLE:
                self._pool.give_back(session)
            else:
                self._pool.drop(session)

    def reading(self, *, patient: bool = False) -> AbstractContextManager[Session]:
        return self._session(None, patient=patient)

    def following_indexes(self) -> AbstractContextManager[Session]:
        begin = f"{BEGIN.format(LONGEST_PAUSE)}; SET LOCAL enable_sort = off"
        return self._session(begin, patient=True)

    def writing(self, *, single: bool = False, size: int = 0) -> AbstractContextManager[Session]:
        extra_time = size // SLOWEST_WRITE
        begin = None if single else BEGIN.format(LONGEST_PAUSE + extra_time)
        return self._session(begin, extra_time=extra_time)

    def frozen(self) -> AbstractContextManager[Session]:
        return self._session("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", patient=True)

    def migrating(self) -> AbstractContextManager[Session]:
        lock = zlib.crc32(f"jobkeel migrate {self.prefix}".encode())
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({lock})"
        return self._session(begin, patient=True)

    def has_table(self, session: Session, table: str) -> bool:
        # Not to_regclass: its cache can miss a table made while this waited for the lock.
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"
        return bool(session.query(f"{sql} AND tablename = ?", (table,)))

    @contextmanager
    def impatient_savepoint(self, session: Session) -> Iterator[None]:
        with savepoint(session):
            before = session.query("SELECT current_setting('lock_timeout')")[0][0]
            session.execute("SET LOCAL lock_timeout = '500ms'")
            yield
            session.query("SELECT set_config('lock_timeout', ?, true)", (before,))

    def has_snapshot(self, session: Session) -> bool:
        level = session.query("SELECT current_setting('transaction_isolation')")[0][0]
        return not level.startswith("read ")

    def among(self, column: str, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        return f"{column} = ANY({SPLIT})", (JOINER.join(values),)

    def labelled(self, table: str) -> str:
        # OFFSET keeps the subquery a look-up, so that the planner cannot start from the jobs.
        found = f"SELECT * FROM {table} WHERE id = job OFFSET 0"
        return f"{self.labels} CROSS JOIN LATERAL ({found}) AS found"

    def insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        if len(rows) > 4 and isinstance(session, PostgresSession):
            for chunk in statement_sized(rows, 10_000):
                session.copy(table, columns, chunk)
        else:
            super().insert(session, table, columns, rows)

    def delete_pairs(self, session: Session, table: str, columns: str, pairs: Sequence[Row]) -> int:
        self._count_deleted(table, len(pairs))
        return _delete_by_key(session, table, columns, pairs, "OFFSET 0")

    def delete_jobs(self, session: Session, table: str, jobs: Sequence[Record]) -> int:
        self._count_deleted(table, len(jobs))
        # Only a claim changes a row in place, so only an unclaimed one must be checked under lock.
        ending = "OFFSET 0" if all(job.worker for job in jobs) else "FOR UPDATE"
        pairs = [(job.id, job.token) for job in jobs]
        return _delete_by_key(session, table, "id, token", pairs, ending)

    def _count_deleted(self, table: str, rows: int) -> None:
        if table in self._vacuums:
            self._vacuums[table].deleted += rows

    def commit(self, changes: Changes) -> None:
        if not (changes and self._is_read_committed and postgres_commit.is_small(changes)):
            Commit(self, changes).run()
            return
        rows = Rows(self, changes)
        if rows.size > postgres_commit.LARGEST or not self._commit_at_once(changes, rows):
            Commit(self, changes).write(rows)

    def _commit_at_once(self, changes: Changes, rows: Rows) -> bool:
        """It does nothing, and returns false, under a stricter isolation than READ COMMITTED."""
        sql = f"SELECT {self.prefix}_commit(?::text::jsonb, ?)"
        arguments = postgres_commit.arguments(changes, rows)
        with self.writing(single=True, size=rows.size) as session:
            self._is_read_committed = is_done = bool(session.query(sql, arguments)[0][0])
        self._count_deleted(self.live, len(rows.old_live))
        self._count_deleted(self.cells, len(rows.old_cells) + len(rows.absent_cells))
        return is_done

    def of_kinds(
        self,
        session: Session,
        kinds: Sequence[Row],
        tests: Mapping[str, object],
        order: str,
        depth: int,
    ) -> Sequence[Row]:
        kind = [f'{part} COLLATE "C"' for part in ("its_state", "its_queue", "its_name")]
        return session.query(
            f"SELECT found.* FROM unnest({SPLIT}, {SPLIT}, {SPLIT}) "
            "AS kind(its_state, its_queue, its_name), LATERAL ("
            f"{self.of_kind('serial, id, state, queue, name', kind, tests, order)}) AS found",
            [*map(JOINER.join, zip(*kinds, strict=True)), *tests.values(), depth],
        )

    def fronts(
        self, session: Session, depth: int, lanes: Sequence[str], until: float
    ) -> Sequence[Row]:
        sql = f"SELECT {self.live_record} FROM {self.prefix}_fronts({SPLIT}, ?, ?)"
        return session.query(sql, (JOINER.join(lanes), depth, until))

    def heads(self, session: Session, depth: int, lanes: Sequence[str]) -> list[Position]:
        sql = f"SELECT * FROM {self.prefix}_positions({SPLIT}, ?)"
        return [Position(*row) for row in session.query(sql, (JOINER.join(lanes), depth))]

    def ready_heads(self, session: Session, low: str, high: str, limit: int) -> list[Position]:
        sql = f"SELECT * FROM {self.prefix}_lane_heads(?, ?, ?)"
        return [Position(*row) for row in session.query(sql, (low, high, limit))]

    def rank_heads(self, session: Session, lanes: Sequence[str], ranks: int) -> Sequence[Row]:
        sql = f"SELECT {self.live_record} FROM {self.prefix}_rank_heads({SPLIT}, ?)"
        return session.query(sql, (JOINER.join(lanes), ranks))

    def scan(self, session: Session, ranges: Sequence[Row], limit: int) -> Sequence[Row]:
        sql = f"SELECT * FROM {self.prefix}_scan({SPLIT}, ?)"
        return session.query(sql, (JOINER.join([end for ends in ranges for end in ends]), limit))

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        sql = f"SELECT * FROM {self.prefix}_claim_jobs(?, {SPLIT}, {SPLIT}::int[], ?)"
        lanes, counts = JOINER.join(quotas), JOINER.join(map(str, quotas.values()))
        with self.writing(single=True) as session:
            rows = session.query(sql, (worker, lanes, counts, until))
        return [load_record(body, serial, token, worker) for body, serial, token in rows]

    def notify(self) -> None:
        with self.reading() as session:
            session.execute(f'NOTIFY "{self.prefix}"')

    def listen(self) -> "NotificationListener":
        try:
            session = self._connect()
            session.execute(f'LISTEN "{self.prefix}"')
        except psycopg.Error as error:
            raise translate(error, error.sqlstate, self.url) from None
        return NotificationListener(session.connection, self.url)

    def tidy(self) -> None:
        for vacuum in self._vacuums.values():
            vacuum.run_if_due(partial(self.reading, patient=True))

    def close(self) -> None:
        self._pool.clear()


class NotificationListener:
    def __init__(self, connection: TimedConnection, url: str) -> None:
        self._connection = connection
        self._url = url

    def wait(self, timeout: float) -> bool:
        try:
            return bool(list(self._connection.notifies(timeout=timeout, stop_after=1)))
        except psycopg.Error as error:
            raise translate(error, error.sqlstate, self._url) from None

    def close(self) -> None:
        self._connection.close()
