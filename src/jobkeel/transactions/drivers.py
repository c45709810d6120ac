"""What `tx=` takes. A driver that the program has not loaded cannot have made the object."""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from jobkeel.engine.transaction import Reply, Transaction, in_style, reply_of
from jobkeel.errors import ConfigurationError


def _is(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


def adapt(tx: object, from_framework: Callable[[object], Transaction | None]) -> Transaction:
    """It does no I/O."""
    if isinstance(tx, Transaction):
        return tx
    if _is(tx, "sqlite3", "Connection"):
        return Sqlite(tx)
    if _is(tx, "psycopg", "Transaction", "AsyncTransaction"):
        return adapt(tx.connection, from_framework)  # type: ignore[attr-defined]
    if _is(tx, "psycopg", "Connection"):
        return Psycopg(tx)
    if _is(tx, "psycopg", "AsyncConnection"):
        return AsyncPsycopg(tx)
    if _is(tx, "psycopg2.extensions", "connection"):
        return Psycopg2(tx)
    if _is(tx, "pymysql.connections", "Connection"):
        return PyMySql(tx)
    if transaction := from_framework(tx):
        return transaction
    raise ConfigurationError(
        "tx= takes a sqlite3, psycopg, psycopg2, PyMySQL or Django connection, or an SQLAlchemy "
        f"Connection or Session; got {type(tx).__module__}.{type(tx).__name__}"
    )


class Sqlite(Transaction):
    dialect = "sqlite"

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        mode = getattr(connection, "autocommit", None)  # from Python 3.12
        begins_itself = mode is not True and connection.isolation_level is not None
        self.is_open = begins_itself or not self.has_ended()

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        with closing(self.connection.cursor()) as cursor:
            cursor.row_factory = None
            return reply_of(cursor.execute(sql, parameters))

    async def arun(self, sql: str, parameters: Sequence[object]) -> Reply:
        return self.run(sql, parameters)  # only the thread that opened it may use it

    def has_ended(self) -> bool:
        try:
            return not self.connection.in_transaction
        except self.connection.ProgrammingError:  # it is closed
            return True


class Psycopg(Transaction):
    dialect = "postgres"

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_open = not connection.autocommit or self._status() != "IDLE"

    def _status(self) -> str:
        return str(self.connection.info.transaction_status.name)

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        from psycopg import Cursor
        from psycopg.rows import tuple_row

        with Cursor(self.connection, row_factory=tuple_row) as cursor:
            return reply_of(cursor.execute(_for_psycopg(sql), parameters, prepare=False))

    def has_ended(self) -> bool:
        return self._status() in ("IDLE", "UNKNOWN")


class AsyncPsycopg(Psycopg):
    is_async = True

    async def arun(self, sql: str, parameters: Sequence[object]) -> Reply:
        from psycopg import AsyncCursor
        from psycopg.rows import tuple_row

        async with AsyncCursor(self.connection, row_factory=tuple_row) as cursor:
            await cursor.execute(_for_psycopg(sql), parameters, prepare=False)
            return Reply(await cursor.fetchall() if cursor.description else (), cursor.rowcount)


def _for_psycopg(sql: str) -> bytes:
    return in_style(sql, "format").encode()


class Psycopg2(Transaction):
    dialect = "postgres"

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @property
    def is_open(self) -> bool:  # type: ignore[override]
        # Inside `with connection:`, the first statement begins a transaction even in autocommit.
        # Only a statement can show that.
        if self.connection.autocommit and self.has_ended():
            self.run("SELECT 1", ())
        return not self.connection.autocommit or not self.has_ended()

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        from psycopg2.extensions import cursor as plain_cursor

        with self.connection.cursor(cursor_factory=plain_cursor) as cursor:
            cursor.execute(in_style(sql, "format"), tuple(parameters))
            return reply_of(cursor)

    def has_ended(self) -> bool:
        from psycopg2.extensions import TRANSACTION_STATUS_IDLE, TRANSACTION_STATUS_UNKNOWN

        status = self.connection.info.transaction_status
        return status in (TRANSACTION_STATUS_IDLE, TRANSACTION_STATUS_UNKNOWN)


class PyMySql(Transaction):
    dialect = "mysql"

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_open = not connection.get_autocommit() or not self.has_ended()

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        from pymysql.cursors import Cursor

        with self.connection.cursor(Cursor) as cursor:
            cursor.execute(in_style(sql, "format"), tuple(parameters))
            return reply_of(cursor)

    def has_ended(self) -> bool:
        from pymysql.constants.SERVER_STATUS import SERVER_STATUS_IN_TRANS

        in_transaction = self.connection.server_status & SERVER_STATUS_IN_TRANS
        return not (self.connection.open and in_transaction)
