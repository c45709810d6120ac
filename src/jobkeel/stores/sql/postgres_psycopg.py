"""A session on psycopg 3."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import psycopg
from psycopg import RawCursor
from psycopg.conninfo import conninfo_to_dict

from jobkeel.stores.protocol import REPLY_TIMEOUT
from jobkeel.stores.sql.database import Row
from jobkeel.stores.sql.postgres_driver import READ, TYPES, wait_for


class TimedConnection(psycopg.Connection[Any]):
    reply_timeout = REPLY_TIMEOUT

    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        """In older versions, the driver's own wait cannot be given a timeout."""
        try:
            wanted = next(gen)
            while ready := wait_for(self.pgconn.socket, wanted, self.reply_timeout):
                wanted = gen.send(ready)
        except StopIteration as end:
            return end.value
        raise psycopg.OperationalError(f"no answer in {self.reply_timeout:g} s")


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return "".join([first, *(f"${n}{part}" for n, part in enumerate(rest, 1))]).encode()


class PsycopgSession:
    Error: ClassVar[type[Exception]] = psycopg.Error
    can_copy: ClassVar[bool] = True

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._connection = TimedConnection.connect(
            autocommit=True, prepare_threshold=None, **parameters
        )
        self._cursor = RawCursor(self._connection)

    @staticmethod
    def parse(url: str) -> dict[str, Any]:
        try:
            return dict(conninfo_to_dict(url))
        except psycopg.Error as error:
            raise ValueError(str(error)) from None

    def set_timeout(self, seconds: float) -> None:
        self._connection.reply_timeout = seconds

    def transaction_status(self) -> int:
        return self._connection.pgconn.transaction_status

    def announced_pid(self) -> int:
        return self._connection.info.backend_pid

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        return self._cursor.execute(_numbered(sql), parameters, binary=True).fetchall()

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._cursor.execute(_numbered(sql), parameters or None).rowcount

    def copy(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        sql = f"COPY {table} ({columns}) FROM STDIN (FORMAT BINARY)"
        with self._cursor.copy(sql.encode()) as copy:
            copy.set_types([TYPES.get(column, "text") for column in columns.split(", ")])
            for row in rows:
                copy.write_row(row)

    def hears_notification(self, timeout: float) -> bool:
        deadline, libpq = time.monotonic() + timeout, self._connection.pgconn
        while wait_for(libpq.socket, READ, max(0, deadline - time.monotonic())):
            libpq.consume_input()
            if list(iter(libpq.notifies, None)):
                return True
        return False

    def close(self) -> None:
        self._connection.close()
