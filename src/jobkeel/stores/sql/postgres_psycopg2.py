"""A session on psycopg2, in its asynchronous mode: in the other, a wait has no timeout."""

import time
from collections.abc import Sequence
from typing import Any, ClassVar

import psycopg2
from psycopg2 import extensions

from jobkeel.stores.protocol import REPLY_TIMEOUT
from jobkeel.stores.sql.database import Row
from jobkeel.stores.sql.postgres_driver import READ, WRITE, wait_for

# Numbers come as text, and some hosts have the server round them.
EXACT_NUMBERS = "SET LOCAL extra_float_digits = 3; "


def _as_bytes(value: str | None, cursor: Any) -> bytes | None:
    return None if value is None else bytes(psycopg2.BINARY(value, cursor))


BYTES = extensions.new_type(psycopg2.BINARY.values, "JOBKEEL_BYTES", _as_bytes)


class Psycopg2Session:
    Error: ClassVar[type[Exception]] = psycopg2.Error
    can_copy: ClassVar[bool] = False  # not in the asynchronous mode

    def __init__(self, parameters: dict[str, Any]) -> None:
        timeout = str(parameters["connect_timeout"])  # which libpq ignores in this mode
        self._timeout = float(timeout) if timeout.isdigit() and int(timeout) else None
        self._connection = psycopg2.connect(async_=True, **parameters)
        self._finish()
        self._timeout = REPLY_TIMEOUT
        extensions.register_type(BYTES, self._connection)
        self._cursor = self._connection.cursor()

    @staticmethod
    def parse(url: str) -> dict[str, Any]:
        try:
            return dict(extensions.parse_dsn(url))
        except psycopg2.Error as error:
            raise ValueError(str(error)) from None

    def set_timeout(self, seconds: float) -> None:
        self._timeout = seconds

    def transaction_status(self) -> int:
        return int(self._connection.info.transaction_status)

    def announced_pid(self) -> int:
        return int(self._connection.info.backend_pid)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        self.execute(EXACT_NUMBERS + sql, parameters)
        rows: Sequence[Row] = self._cursor.fetchall()
        return rows

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        if parameters:
            sql = sql.replace("%", "%%").replace("?", "%s")
        self._cursor.execute(sql, parameters or None)
        self._finish()
        return int(self._cursor.rowcount)

    def copy(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def hears_notification(self, timeout: float) -> bool:
        deadline, heard = time.monotonic() + timeout, self._connection.notifies
        socket = self._connection.fileno()
        while not heard and wait_for(socket, READ, max(0, deadline - time.monotonic())):
            self._connection.poll()
        has_heard = bool(heard)
        heard.clear()
        return has_heard

    def close(self) -> None:
        self._connection.close()

    def _finish(self) -> None:
        """Wait for the end of what was begun."""
        while (state := self._connection.poll()) != extensions.POLL_OK:
            wanted = WRITE if state == extensions.POLL_WRITE else READ
            if not wait_for(self._connection.fileno(), wanted, self._timeout):
                self.close()
                raise psycopg2.OperationalError(f"no answer in {self._timeout:g} s")
