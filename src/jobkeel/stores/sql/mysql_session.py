"""One of jobkeel's own connections to MySQL or MariaDB."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE, SERVER_STATUS
from pymysql.converters import conversions

from jobkeel.errors import ConfigurationError, StoreError
from jobkeel.stores.protocol import CONNECT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.sql.database import Row, chunks, text
from jobkeel.stores.sql.mysql_connection import Connection
from jobkeel.stores.sql.mysql_errors import error_code
from jobkeel.stores.sql.mysql_literals import literal

NO_NAMED_LOCKS = (1105, 1235)  # the refusals of Percona's cluster and of MariaDB's
OLDEST = {"MariaDB": (10, 6), "MySQL": (8, 0)}  # for SKIP LOCKED

# The driver leaves autocommit alone if the server reports it on, as MySQL does even when it is off.
# Only MariaDB reads the comment. It would turn a long IN list into a join, and might then scan.
SETTINGS = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', completion_type = 0, "
    "autocommit = 1, innodb_lock_wait_timeout = 2, lock_wait_timeout = 4, net_read_timeout = 4, "
    "net_write_timeout = 4, wait_timeout = 3600, group_concat_max_len = 1048576 "
    "/*M!, in_predicate_conversion_threshold = 0 */"
)
# The server hangs up on a client that froze or was cut off, which frees its locks.
IMPATIENT, RELAXED = "SET wait_timeout = 4", "SET wait_timeout = 3600"
BEGIN, COMMIT = f"{IMPATIENT}; BEGIN", f"COMMIT; {RELAXED}"
UNION_PARTS = 50  # the server opens the table once for each part of a statement


def block(statements: Iterable[str], variables: str = "") -> str:
    """A transaction as one statement. It ends without the client, so it need not be impatient."""
    return (
        f"BEGIN NOT ATOMIC {variables}"
        "DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END; "
        f"START TRANSACTION; {'; '.join(statements)}; COMMIT; END"
    )


def union(queries: Sequence[str]) -> str:
    return queries[0] if len(queries) == 1 else f"({') UNION ALL ('.join(queries)})"


def unions(queries: Sequence[str]) -> str:
    return "; ".join(map(union, chunks(queries, UNION_PARTS)))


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
        self.runs_blocks = server == "MariaDB"  # MySQL has them only in stored programs
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[server]:
            self.close()
            raise ConfigurationError(
                f"jobkeel needs MySQL 8.0 or MariaDB 10.6, or later; the server has {version}."
            )

    @staticmethod
    def bind(sql: str, parameters: Sequence[object]) -> str:
        if not parameters:
            return sql
        return sql.replace("?", "%s") % tuple(map(literal, parameters))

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
            if error_code(error) not in NO_NAMED_LOCKS:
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
