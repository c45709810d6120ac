"""The MySQL and MariaDB dialect."""

import math
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE, SERVER_STATUS
from pymysql.converters import conversions

from jobkeel.errors import (
    ConfigurationError,
    Conflict,
    SchemaError,
    StoreError,
    StoreFull,
    StoreUnavailable,
)
from jobkeel.model.changes import Changes, Position
from jobkeel.model.lanes import READY_END, READY_PREFIX
from jobkeel.model.records import Record, load_record
from jobkeel.stores.pool import Pool, discard, split_pool_size
from jobkeel.stores.protocol import CONNECT_TIMEOUT, PATIENT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.sql.caller import CONFLICTS, NEEDS_ROW_LOG, STATEMENT_LOG
from jobkeel.stores.sql.database import (
    PAGE,
    SLOWEST_WRITE,
    Database,
    Row,
    Session,
    chunks,
    flat,
    just_above,
    marks,
    savepoint,
    text,
)
from jobkeel.stores.sql.mysql_commit import BEGIN, COMMIT, IMPATIENT, RELAXED, ScriptedCommit
from jobkeel.stores.sql.mysql_connection import Connection
from jobkeel.stores.sql.mysql_url import connection_options
from jobkeel.stores.sql.poller import Poller
from jobkeel.stores.url_errors import redact, scrub
from jobkeel.wording import command

FULL = {1021, 1114}
# Refused, cut off, shutting down, or read-only after a failover. The client's codes are 2xxx.
UNAVAILABLE = {0, 1040, 1044, 1045, 1047, 1049, 1053, 1129, 1130, 1203, 1226, 1290, 1317, 1698}
UNAVAILABLE |= {1792, 1836, 1927, 4031, *range(1156, 1162), *range(2000, 3000)}
NO_NAMED_LOCKS = (1105, 1235)  # the refusals of Percona's cluster and of MariaDB's
OLDEST = {"MariaDB": (10, 6), "MySQL": (8, 0)}  # for SKIP LOCKED

# The driver leaves autocommit alone if the server reports it on, as MySQL does even when it is off.
# Only MariaDB reads the comment. It would turn a long IN list into a join, and might then scan.
SETTINGS = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', completion_type = 0, "
    "autocommit = 1, innodb_lock_wait_timeout = 2, lock_wait_timeout = 4, net_read_timeout = 4, "
    "net_write_timeout = 4, wait_timeout = 3600 /*M!, in_predicate_conversion_threshold = 0 */"
)
ONE_INSTANT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
)
# Seconds between a listener's looks: when the store is busy, when it is quiet, and at most.
PAUSES, LONGEST_PAUSE = (0.01, 0.05), 0.25
BLIND_PAUSES = (0.05, LONGEST_PAUSE)  # where the listeners cannot count each other
MOST_LISTENERS, COUNT_INTERVAL = 50, 2.0  # with this many, every pause is the longest
LONGEST_MIGRATION = int(PATIENT_TIMEOUT) - 5  # seconds that one migrator waits for another
UNION_PARTS = 50  # the server opens the table once for each part of a statement
IN_CALLERS_SAVEPOINT = {
    # Only MariaDB reads the comment. MySQL's least is 1, and in a strict mode it refuses 0.
    "innodb_lock_wait_timeout": "1 /*M! - 1 */",
    # With it, MariaDB ends a transaction that takes a key which was freed since its snapshot.
    "innodb_snapshot_isolation": "OFF",
}


def _code(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def translate(error: Exception, url: str) -> StoreError:
    """jobkeel's error for a driver's, by its number."""
    code = _code(error)
    message = scrub(str(error.args[-1] if error.args else "") or "the connection is closed", url)
    where = f"The MySQL store {redact(url)}"
    if code in CONFLICTS:
        return Conflict(message)
    if code == 1146:
        return SchemaError(f"{where} lacks jobkeel's tables. Run: {command('migrate')}")
    if code in FULL or "No space left" in message:
        return StoreFull(f"{where} is full. Free some disk space. ({message})")
    if code in UNAVAILABLE:
        return StoreUnavailable(f"{where} is unreachable: {message}. Check the URL and the server.")
    return StoreError(f"{where} refused: {STATEMENT_LOG if code == NEEDS_ROW_LOG else message}")


def _set(session: Session, variables: dict[str, str]) -> None:
    session.execute(f"SET SESSION {', '.join(map(' = '.join, variables.items()))}")


def _union(queries: Sequence[str]) -> str:
    return queries[0] if len(queries) == 1 else f"({') UNION ALL ('.join(queries)})"


def _unions(queries: Sequence[str]) -> str:
    return "; ".join(map(_union, chunks(queries, UNION_PARTS)))


class MysqlSession:
    """Its SQL may hold several statements. It gives the rows of all, and the count of the first."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.connection = Connection(
            **options,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            conv={**conversions, FIELD_TYPE.VAR_STRING: text, FIELD_TYPE.VARCHAR: text},
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=REPLY_TIMEOUT,
            write_timeout=REPLY_TIMEOUT,
        )
        self.close = self.connection.close
        self._cursor = self.connection.cursor()
        self.largest = sys.maxsize
        self.execute(SETTINGS)
        self.largest, version = self.query("SELECT @@max_allowed_packet, @@version")[0]
        server = "MariaDB" if "MariaDB" in version else "MySQL"
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[server]:
            self.close()
            raise ConfigurationError(
                f"jobkeel needs MySQL 8.0 or MariaDB 10.6, or later; the server has {version}."
            )

    def bind(self, sql: str, parameters: Sequence[object]) -> str:
        if not parameters:
            return sql
        escape = self.connection.escape
        return sql.replace("?", "%s") % tuple(
            # Before 1.2, the driver sends bytes as text, which MySQL checks as UTF-8.
            [f"X'{each.hex()}'" if type(each) is bytes else escape(each) for each in parameters]
        )

    def send(self, sql: str) -> list[tuple[int, Sequence[Row]]]:
        """For each statement, the number of rows that it changed and the rows that it found."""
        # The server would hang up, and that would pass for an outage.
        if len(sql) > self.largest // 4 and len(sql.encode()) + 100 > self.largest:
            raise StoreError(
                f"A write of {len(sql):,} bytes is too large for the MySQL server. "
                f"Raise its max_allowed_packet, which is {self.largest:,}."
            )
        cursor = self._cursor
        answers: list[tuple[int, Sequence[Row]]] = [(cursor.execute(sql), cursor.fetchall())]
        while cursor.nextset():
            answers.append((cursor.rowcount, cursor.fetchall()))
        return answers

    def with_named_locks(self, sql: str) -> Sequence[Row] | None:
        """The rows, or None on a cluster that forbids GET_LOCK."""
        try:
            return self.query(sql)
        except pymysql.Error as error:
            if _code(error) not in NO_NAMED_LOCKS:
                raise
        return None

    @property
    def in_transaction(self) -> bool:
        return bool(vars(self.connection)["server_status"] & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def set_timeout(self, seconds: float) -> None:
        """The driver has no public way to change these on an open connection."""
        vars(self.connection).update(_read_timeout=seconds, _write_timeout=seconds)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        return [row for _, rows in self.send(self.bind(sql, parameters)) for row in rows]

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self.send(self.bind(sql, parameters))[0][0]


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
        return self.delete_pairs(session, table, "id, token", [(job.id, job.token) for job in jobs])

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
            return session.query(_union([sql] * len(each)), flat(each))
        sql = _unions([sql] * len(each))
        if not session.in_transaction:
            sql = f"{ONE_INSTANT}; {sql}; COMMIT"
        return session.query(sql, flat(each))

    def ready_heads(self, session: Session, low: str, high: str, limit: int) -> list[Position]:
        """The server jumps from lane to lane by itself, as each jump's variable feeds the next.

        Most stores have few lanes, so the first message has few jumps.
        """
        found: list[Position] = []
        jumps = 2
        while jumps := min(jumps, limit - len(found)):
            rows = session.query(self._jumps(jumps), [low, *[high] * jumps])
            found += [Position(*row) for row in rows[:-1]]
            if rows[-1][2] is None:
                break
            low, jumps = just_above(text(rows[-1][2])), min(16 * jumps, 1000)
        return found

    def _jumps(self, count: int) -> str:
        """Its rows are the lanes' heads, and then one that names the lane of the last jump."""
        lanes = [f"@lane{number}" for number in range(count)]
        lows = [">= ?", *(f"> {lane}" for lane in lanes[:-1])]
        # Under SET, the same subquery would lock rows, and wait for open transactions.
        jumps = [
            f"SELECT ({self.front('lane', f'lane {low} AND lane < ?', '1')}) INTO {lane}"
            for lane, low in zip(lanes, lows, strict=True)
        ]
        heads = [self.front("place, serial, lane", f"lane = {lane}", "1") for lane in lanes]
        return "; ".join([*jumps, _unions(heads), f"SELECT 0, 0, {lanes[-1]}"])

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        if not quotas:
            return []
        sql = self.front("body, serial, token + 1, id") + self.update_lock
        with self._session() as session:
            rows = session.query(
                f"{BEGIN}; {_unions([sql] * len(quotas))}", flat(list(quotas.items()))
            )
            if not rows:
                session.execute(COMMIT)
                return []
            # One message, so that no delay can come between the look at the clock and the commit.
            claimed = session.execute(
                f"UPDATE {self.live} FORCE INDEX (PRIMARY) SET worker = ?, token = token + 1 "
                f"WHERE id IN ({marks(len(rows))}) AND {self.now} <= ?; {COMMIT}",
                [worker, *(row[3] for row in rows), min(until, sys.float_info.max)],
            )
        return [load_record(row[0], row[1], row[2], worker) for row in rows] if claimed else []

    def notify(self) -> None:
        """Listeners poll, so that an enqueue pays for no second write."""

    def listen(self) -> "PollingListener":
        # It changes when a job is added, when one ends, and with the first ready lane's front.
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


class PollingListener:
    """The more listeners a store has, the less often each one looks.

    Each holds a named lock for as long as it is connected, so that the others can count it.
    """

    def __init__(self, session: MysqlSession, look: str, prefix: str, url: str) -> None:
        self._session, self._url = session, url
        # All of a server's databases share the names of locks.
        ((store,),) = session.query("SELECT CRC32(CONCAT(DATABASE(), '.', ?))", (prefix,))
        names = [f"'jobkeel listener {store} {number}'" for number in range(MOST_LISTENERS)]
        taking = f"DO CASE {' '.join(f'WHEN GET_LOCK({n}, 0) THEN 1' for n in names)} END"
        self._count = f"SELECT {' + '.join(f'(IS_USED_LOCK({n}) IS NOT NULL)' for n in names)}"
        can_count = session.with_named_locks(taking) is not None
        self._next_count = 0.0 if can_count else math.inf
        self._poller = Poller(partial(session.query, look), PAUSES if can_count else BLIND_PAUSES)

    def wait(self, timeout: float) -> bool:
        try:
            if time.monotonic() >= self._next_count:
                self._next_count = time.monotonic() + COUNT_INTERVAL
                times = max(1, int(self._session.query(self._count)[0][0]) / 2)
                lively, quiet = (min(times * pause, LONGEST_PAUSE) for pause in PAUSES)
                self._poller.pauses = lively, quiet
            return self._poller.wait(timeout)
        except (pymysql.Error, OSError) as error:
            raise translate(error, self._url) from None

    def close(self) -> None:
        discard(self._session)
