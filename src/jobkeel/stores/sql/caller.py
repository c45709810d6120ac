"""A caller's connection as the stores see one: with plain rows, and jobkeel's own errors."""

from collections.abc import Callable, Sequence

from jobkeel.errors import Conflict, SchemaError, StoreError
from jobkeel.stores.sql.database import Row
from jobkeel.wording import command

# By SQLSTATE on PostgreSQL, and by error number on MySQL.
_DUPLICATE = ("23505", 1062)
_LOCKED = ("55P03", "40P01", 1205)
_NO_TABLE = ("42P01", 1146)
_START_AGAIN = ("40001", 1213, 1020)
CONFLICTS = {*_DUPLICATE, *_LOCKED, *_START_AGAIN}
NEEDS_ROW_LOG = 1665
STATEMENT_LOG = (
    "the server's binlog_format is STATEMENT, which cannot record jobkeel's writes. "
    "Set it to ROW or MIXED"
)
Reply = tuple[Sequence[Row], int]  # the rows, and how many were changed


class Duplicate(Conflict):
    """The row is there, as opposed to locked by a transaction that may yet roll back."""


class CallerSession:
    """The stores' `Session`, on a caller's connection."""

    def __init__(self, run: Callable[[str, Sequence[object]], Reply]) -> None:
        self._run = run

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        rows = self._reply(sql, parameters)[0]
        # psycopg2 gives binary columns as views.
        return [[bytes(v) if type(v) is memoryview else v for v in row] for row in rows]

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self._reply(sql, parameters)[1]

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
                raise SchemaError(f"{message}. Run: {command('migrate')}") from error
            if code == NEEDS_ROW_LOG:
                message = STATEMENT_LOG
            raise StoreError(f"The transaction refused the enqueue: {message}") from error


def _driver_error(error: BaseException) -> BaseException:
    """SQLAlchemy and Django wrap it."""
    is_wrapped = type(error).__module__.startswith(("sqlalchemy.exc", "django.db.utils"))
    return error.__cause__ or error if is_wrapped else error


def _code(error: BaseException) -> object:
    if error.args and isinstance(error.args[0], int):
        return error.args[0]
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
