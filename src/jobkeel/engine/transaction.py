"""A caller's transaction, whichever driver or framework it belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jobkeel.engine.asyncify import in_thread


class Reply(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


class Transaction(ABC):
    """jobkeel runs statements in it, and never commits it, closes it or rolls it back."""

    dialect: str  # "postgres", "mysql" or "sqlite"
    connection: Any  # the caller's connection or session
    is_open = True  # False when each statement commits by itself
    is_async = False
    is_bound_to_thread = False  # async code finds it only through `Extension.offload`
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
        """Polled from another thread if there is no hook. True must mean that it has ended."""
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


def reply_of(cursor: Any) -> Reply:
    return Reply(cursor.fetchall() if cursor.description else (), cursor.rowcount)


Run = Callable[[str, Sequence[object]], Reply]
