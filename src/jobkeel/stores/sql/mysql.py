"""The MySQL and MariaDB dialect."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from operator import attrgetter

import pymysql

from jobkeel.errors import (
    Conflict,
    StoreError,
    StoreUnavailable,
)
from jobkeel.model.changes import Changes, Position
from jobkeel.model.grouping import alike
from jobkeel.model.lanes import READY_END, READY_PREFIX
from jobkeel.model.records import Record
from jobkeel.stores.pool import Pool, split_pool_size
from jobkeel.stores.protocol import PATIENT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.sql import mysql_lanes
from jobkeel.stores.sql.caller import STATEMENT_LOG
from jobkeel.stores.sql.database import (
    PAGE,
    SLOWEST_WRITE,
    Database,
    Row,
    Session,
    chunks,
    flat,
    savepoint,
    statement_sized,
    text,
)
from jobkeel.stores.sql.mysql_claim import claim
from jobkeel.stores.sql.mysql_commit import Script, ScriptedCommit
from jobkeel.stores.sql.mysql_errors import translate
from jobkeel.stores.sql.mysql_listener import PollingListener
from jobkeel.stores.sql.mysql_literals import listed, row_list
from jobkeel.stores.sql.mysql_session import (
    BEGIN,
    COMMIT,
    IMPATIENT,
    RELAXED,
    UNION_PARTS,
    MysqlSession,
    union,
    unions,
)
from jobkeel.stores.sql.mysql_url import connection_options
from jobkeel.stores.url_errors import redact

ONE_INSTANT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
)
LONGEST_MIGRATION = int(PATIENT_TIMEOUT) - 5  # seconds that one migrator waits for another
MOST_TOKENS = 8  # the server tries each one's list on each row
IN_CALLERS_SAVEPOINT = {
    # Only MariaDB reads the comment. MySQL's least is 1, and in a strict mode it refuses 0.
    "innodb_lock_wait_timeout": "1 /*M! - 1 */",
    # With it, MariaDB ends a transaction that takes a key which was freed since its snapshot.
    "innodb_snapshot_isolation": "OFF",
}


def _set(session: Session, variables: dict[str, str]) -> None:
    session.execute(f"SET SESSION {', '.join(map(' = '.join, variables.items()))}")


class MysqlDatabase(Database):
    """Statements that lock name their index: a scan would wait for rows that others hold."""

    title = "MySQL"
    dialect = "mysql"
    now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6"
    # MariaDB reads only the first comment, and MySQL only the second.
    share_lock = " /*M! LOCK IN SHARE MODE */ /*!80000 FOR SHARE */ SKIP LOCKED"
    update_lock = " FOR UPDATE SKIP LOCKED"
    ordered_join = "STRAIGHT_JOIN"
    kind_index = " FORCE INDEX (by_kind)"
    key_index = " FORCE INDEX (PRIMARY)"
    keys_in_one_delete = 1  # for more it may scan, and wait for rows that others hold
    identity_query = (
        "SELECT SHA2(CONCAT_WS(':', @@hostname, @@port, @@datadir, DATABASE()), 256), (SELECT 1 "
        "FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?)"
    )
    outbox_layout = (
        "(serial BIGINT AUTO_INCREMENT PRIMARY KEY, id VARBINARY(20) NOT NULL UNIQUE, target "
        "VARBINARY(800) NOT NULL, created DOUBLE NOT NULL, body LONGBLOB NOT NULL) ENGINE = InnoDB"
    )

    def __init__(self, url: str, prefix: str) -> None:
        super().__init__(prefix)
        self.url, pool_size = split_pool_size("mysql://" + url.partition("://")[2])
        self.description = redact(self.url)
        self._connect = partial(MysqlSession, connection_options(self.url))
        self._pool = Pool(self._connect, size=pool_size, description=self.description)

    @contextmanager
    def _session(
        self, begin: str = "", end: str = "", *, patient: bool = False, size: int = 0
    ) -> Iterator[MysqlSession]:
        extra_time = size // SLOWEST_WRITE
        try:
            session = self._pool.take(slow=patient or extra_time > 1)
            try:
                session.set_timeout((PATIENT_TIMEOUT if patient else REPLY_TIMEOUT) + extra_time)
                if begin:
                    session.execute(begin)
                yield session
                if end:
                    session.execute(end)
            except BaseException as error:
                self._put_away(session, error, patient)
                raise
            self._pool.give_back(session)
        except (pymysql.Error, OSError) as error:
            translated = translate(error, self.url)
            if isinstance(translated, StoreUnavailable):
                self.close()  # what ended this connection has most likely ended the rest
            raise translated from None

    def _put_away(self, session: MysqlSession, why: BaseException, was_patient: bool) -> None:
        """Keep a connection after a conflict. After anything else, its state is unknown."""
        cause = translate(why, self.url) if isinstance(why, pymysql.Error) else why
        put_away = self._pool.drop
        try:
            if isinstance(cause, Conflict) and not was_patient:  # which may hold a named lock
                with suppress(pymysql.Error):
                    session.execute(f"ROLLBACK; {RELAXED}")
                    put_away = self._pool.give_back
        finally:
            put_away(session)

    def reading(self, *, patient: bool = False) -> AbstractContextManager[Session]:
        return self._session(patient=patient)

    def writing(self, *, single: bool = False, size: int = 0) -> AbstractContextManager[Session]:
        return self._session(size=size) if single else self._session(BEGIN, COMMIT, size=size)

    def commit(self, changes: Changes) -> None:
        ScriptedCommit(self, changes, lambda size: self._session(size=size)).run()

    def frozen(self) -> AbstractContextManager[Session]:
        return self._session(ONE_INSTANT, "COMMIT", patient=True)

    @contextmanager
    def migrating(self) -> Iterator[Session]:
        lock = f"CONCAT('{self.prefix} ', CRC32(DATABASE()))"  # all databases share lock names
        with self._session(IMPATIENT, RELAXED, patient=True) as held:
            # The migration itself would pass, and then every enqueue would fail.
            if held.query("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")[0][0]:
                raise StoreError(f"The MySQL store {self.description} is unfit: {STATEMENT_LOG}.")
            answer = held.with_named_locks(f"SELECT GET_LOCK({lock}, {LONGEST_MIGRATION})")
            if answer is None:
                with self._migration_row_lock(held):
                    yield held
                return
            if not answer[0][0]:
                raise StoreUnavailable(f"Another migration of {self.description} is still running.")
            yield held
            held.execute(f"DO RELEASE_LOCK({lock})")

    @contextmanager
    def _migration_row_lock(self, migrator: Session) -> Iterator[None]:
        """It needs a second connection, as each change to a table ends the first's transaction."""
        table = f"{self.prefix}_migration_lock"
        migrator.execute(RELAXED)  # it is idle while the other waits
        with closing(self._connect()) as holder:
            holder.set_timeout(PATIENT_TIMEOUT)
            holder.execute(
                f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY) ENGINE = InnoDB; "
                f"SET innodb_lock_wait_timeout = {LONGEST_MIGRATION}; "
                f"INSERT IGNORE INTO {table} VALUES (1); BEGIN; SELECT id FROM {table} FOR UPDATE"
            )
            migrator.execute(IMPATIENT)
            yield

    def has_table(self, session: Session, table: str) -> bool:
        sql = "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE()"
        return bool(session.query(f"{sql} AND table_name = ?", (table,)))

    @contextmanager
    def impatient_savepoint(self, session: Session) -> Iterator[None]:
        """It avoids waiting for locks, as a deadlock would undo the caller's whole transaction."""
        rows = session.query(f"SHOW VARIABLES WHERE Variable_name IN {tuple(IN_CALLERS_SAVEPOINT)}")
        before = {text(name): text(value) for name, value in rows}
        _set(session, {name: IN_CALLERS_SAVEPOINT[name] for name in before})
        try:
            with savepoint(session):
                yield
        finally:
            _set(session, before)

    def would_wait(self, keys: Mapping[tuple[str, str], Sequence[str]]) -> bool:
        """An insert waits a second at least for a key that an open transaction has taken."""
        found: list[Row] = []
        with self.reading() as session:
            session.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN")
            for (table, column), wanted in keys.items():
                for chunk in chunks(wanted, PAGE):
                    among, values = self.among(column, chunk)
                    found += session.query(f"SELECT 1 FROM {table} WHERE {among} LIMIT 1", values)
            session.execute("COMMIT")
        return bool(found)

    def delete_pairs(self, session: Session, table: str, columns: str, pairs: Sequence[Row]) -> int:
        among, keys = self.among(columns.partition(",")[0], list({pair[0] for pair in pairs}))
        return session.execute(
            f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY) "
            f"WHERE {among} AND ({columns}) IN ({','.join(['(?,?)'] * len(pairs))})",
            [*keys, *(value for pair in pairs for value in pair)],
        )

    def delete_jobs(self, session: Session, table: str, jobs: Sequence[Record]) -> int:
        if not isinstance(session, Script):
            pairs = [(job.id, job.token) for job in jobs]
            return self.delete_pairs(session, table, "id, token", pairs)
        # Jobs that were enqueued together mostly share a token, so each id is sent only once.
        by_token = alike(jobs, attrgetter("token"))
        if len(by_token) > MOST_TOKENS:
            both = row_list([(job.id, job.token) for job in jobs])
            tests = [f"id IN ({listed([job.id for job in jobs])}) AND (id, token) IN ({both})"]
        else:
            tests = [
                f"token = {token:d} AND id IN ({listed([job.id for job in group])})"
                for token, group in by_token.items()
            ]
        return session.execute(
            f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {' OR '.join(tests)}"
        )

    def insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        if not isinstance(session, Script | MysqlSession):  # a caller's driver does its own quoting
            super().insert(session, table, columns, rows)
            return
        for chunk in statement_sized(rows, self.rows_in_one_insert):
            session.execute(f"INSERT INTO {table} ({columns}) VALUES {row_list(chunk)}")

    def front(self, columns: str, condition: str = "lane = ?", limit: str = "?") -> str:
        # If the order names a column that the condition fixes, MariaDB sorts the whole lane.
        order = "place, serial" if "lane = " in condition else "lane, place, serial"
        return (
            f"SELECT {columns} FROM {self.live} FORCE INDEX (by_lane) "
            f"WHERE {condition} AND worker IS NULL ORDER BY {order} LIMIT {limit}"
        )

    def query_each(self, session: Session, sql: str, each: Sequence[Row]) -> Sequence[Row]:
        if not each:
            return []
        # A caller's connection takes only one statement at a time.
        if len(each) <= UNION_PARTS or not isinstance(session, MysqlSession):
            return session.query(union([sql] * len(each)), flat(each))
        sql = unions([sql] * len(each))
        if not session.in_transaction:
            sql = f"{ONE_INSTANT}; {sql}; COMMIT"
        return session.query(sql, flat(each))

    def ready_heads(self, session: Session, low: str, high: str, limit: int) -> list[Position]:
        assert isinstance(session, MysqlSession)
        return mysql_lanes.ready_heads(self, session, low, high, limit)

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        if not quotas:
            return []
        with self._session() as session:
            return claim(self, session, worker, quotas, until)

    def notify(self) -> None:
        """Listeners poll, so that an enqueue pays for no second write."""

    def listen(self) -> PollingListener:
        sql = (
            f"SELECT (SELECT MAX(serial) FROM {self.live}), "
            f"(SELECT MAX(serial) FROM {self.tallies}), "
            f"({self.front('serial', 'lane > ? AND lane < ?')})"
        )
        try:
            session = self._connect()
            look = session.bind(sql, (READY_PREFIX, READY_END, 1))
            return PollingListener(session, look, self.prefix, self.url)
        except (pymysql.Error, OSError) as error:
            raise translate(error, self.url) from None

    def tidy(self) -> None:
        """InnoDB purges deleted rows by itself."""

    def close(self) -> None:
        self._pool.clear()
