"""A caller's transaction, whichever driver or framework it belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jobkeel.app.twins import in_thread
from jobkeel.errors import Conflict, SchemaError, StoreError

# By SQLSTATE on PostgreSQL, and by error number on MySQL.
_DUPLICATE = ("23505", 1062)
_LOCKED = ("55P03", "40P01", 1205)
_NO_TABLE = ("42P01", 1146)
_START_AGAIN = ("40001", 1213, 1020)


class Duplicate(Conflict):
    """The row is there, as opposed to locked by a transaction that may yet roll back."""


class Reply(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


class Transaction(ABC):
    """jobkeel runs statements in it, and never commits it, closes it or rolls it back."""

    dialect: str  # "postgres", "mysql" or "sqlite"
    connection: Any  # the caller's connection or session
    is_open = True  # False when each statement commits by itself
    is_async = False
    is_bound_to_thread = False  # async code finds it only through `Producer.offload`
    is_durable = True  # False when its database is in memory, where no worker can reach it
    has_hook = False  # `on_commit` works

    @property
    def source(self) -> Any:
        """An object that always leads to this database, for as long as it lives."""
        return self.connection

    @abstractmethod
    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        """Run one statement, which has `?` for each parameter."""

    async def arun(self, sql: str, parameters: Sequence[object]) -> Reply:
        return await in_thread(self.run, sql, parameters)

    def on_commit(self, callback: Callable[[], None]) -> None:
        """Call it after the commit, unless the savepoint that is now open was rolled back."""
        raise NotImplementedError

    def has_ended(self) -> bool:
        """Without a hook, another thread asks this. It may miss an end, but never invents one."""
        return False


@lru_cache(maxsize=64)
def in_style(sql: str, style: str) -> str:
    """The statement with the placeholders of a DB-API `paramstyle`."""
    if style == "qmark":
        return sql
    if style != "numeric_dollar":
        return sql.replace("?", "%s")
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))


def text(value: object) -> str:
    """MySQL gives text columns as bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def reply_of(cursor: Any) -> Reply:
    return Reply(cursor.fetchall() if cursor.description else (), cursor.rowcount)


Run = Callable[[str, Sequence[object]], Reply]


class CallerSession:
    """The stores' `Session`, on a caller's connection."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Sequence[Any]]:
        rows = self._reply(sql, parameters).rows
        # psycopg2 gives binary columns as views.
        return [[bytes(v) if type(v) is memoryview else v for v in row] for row in rows]

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._reply(sql, parameters).changed

    def _reply(self, sql: str, parameters: Sequence[object]) -> Reply:
        try:
            return self._run(sql, parameters)
        except StoreError:
            raise
        except Exception as error:
            cause = _driver_error(error)
            code = _code(cause)
            if code in _START_AGAIN:
                raise  # the caller's own retry loop looks for its driver's error
            # Only the first line: what follows can quote a job's arguments.
            message = str(cause).partition("\n")[0]
            if code in _DUPLICATE:
                raise Duplicate(message) from error
            if code in _LOCKED:
                raise Conflict(message) from error
            if code in _NO_TABLE or message.startswith("no such table"):
                raise SchemaError(f"{message}. Run: jobkeel migrate") from error
            raise StoreError(f"The transaction refused the enqueue: {message}") from error


def _driver_error(error: BaseException) -> BaseException:
    """SQLAlchemy and Django wrap it."""
    is_wrapped = type(error).__module__.startswith(("sqlalchemy.exc", "django.db.utils"))
    return error.__cause__ or error if is_wrapped else error


def _code(error: BaseException) -> object:
    if error.args and isinstance(error.args[0], int):
        return error.args[0]
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
