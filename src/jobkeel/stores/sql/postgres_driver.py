"""What the PostgreSQL dialect needs from a driver, and the choice of one."""

import select
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from jobkeel.errors import ConfigurationError, MissingExtra
from jobkeel.stores.sql.database import Row, Session

IDLE, IN_TRANSACTION, IN_FAILED_TRANSACTION = 0, 2, 3  # libpq's numbers
READ, WRITE = 1, 2  # as psycopg numbers them
# A list is sent as one string, which costs far less than adapting an array.
JOINER, SPLIT = "\x1e", "string_to_array(?, E'\\x1e')"
# The columns that are not text
TYPES = {
    **dict.fromkeys(("serial", "token", "version", "position", "amount"), "int8"),
    **dict.fromkeys(("place", "finished", "expires", "due"), "float8"),
    **dict.fromkeys(("body", "value"), "bytea"),
}


class DriverSession(Session, Protocol):
    """A connection in autocommit that prepares nothing. It raises the driver's own errors."""

    Error: ClassVar[type[Exception]]
    can_copy: ClassVar[bool]

    def __init__(self, parameters: dict[str, Any]) -> None: ...

    @staticmethod
    def parse(url: str) -> dict[str, Any]:
        """libpq's parameters. It raises ValueError."""

    def set_timeout(self, seconds: float) -> None:
        """Give up after this much silence, as a broken network may never say that it is broken.

        A large read or write can take longer, for as long as its bytes keep moving.
        """

    def transaction_status(self) -> int: ...

    def announced_pid(self) -> int:
        """The id that the other end gave as its own when the connection was made."""

    def copy(self, table: str, columns: str, rows: Sequence[Row]) -> None: ...

    def hears_notification(self, timeout: float) -> bool: ...

    def close(self) -> None: ...


def wait_for(socket: int, wanted: int, timeout: float | None) -> int:
    """Which of READ and WRITE the socket is ready for; 0 if the time ran out."""
    if not hasattr(select, "poll"):  # Windows. Elsewhere, select fails on high descriptors
        reading, writing = ([socket] if wanted & each else [] for each in (READ, WRITE))
        readable, writable, failed = select.select(reading, writing, [socket], timeout)
        return wanted if failed else READ * bool(readable) | WRITE * bool(writable)
    poll = select.poll()
    poll.register(socket, (wanted & READ and select.POLLIN) | (wanted & WRITE and select.POLLOUT))
    for _, event in poll.poll(None if timeout is None else 1000 * timeout):
        # An error counts as both, so that the driver tries, and finds it.
        return (event & ~select.POLLOUT and READ) | (event & ~select.POLLIN and WRITE)
    return 0


def installed() -> type[DriverSession]:
    """psycopg 3, or else psycopg2. Installing the first would make Django drop the second."""
    try:
        from jobkeel.stores.sql.postgres_psycopg import PsycopgSession
    except ImportError as error:
        try:
            from jobkeel.stores.sql.postgres_psycopg2 import Psycopg2Session
        except ImportError:
            if (version := getattr(sys.modules.get("psycopg"), "__version__", None)) is None:
                raise MissingExtra("PostgreSQL", "postgres") from error
            raise ConfigurationError(
                f"jobkeel needs psycopg 3.2 or later, or psycopg2, and found psycopg {version}. "
                "Run: pip install 'jobkeel[postgres]'"
            ) from error
        return Psycopg2Session
    return PsycopgSession
