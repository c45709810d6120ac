"""Django's transactions."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from jobkeel.django.databases import DIALECTS
from jobkeel.engine.transaction import Reply, Transaction, in_style, reply_of
from jobkeel.errors import ConfigurationError
from jobkeel.transactions import inheritance


def open_transactions() -> Iterator[Transaction]:
    for connection in connections.all(initialized_only=True):
        if _is_open(connection):
            yield DjangoTransaction(connection.alias)


class Block:
    """An `atomic()` that a thread was started inside. Django calls it at the commit."""

    is_committed = False

    def __call__(self) -> None:
        self.is_committed = True


def _inherited_blocks() -> list[Block]:
    return [b for b in inheritance.of_thread() if isinstance(b, Block) and not b.is_committed]


def uncommitted_blocks() -> Iterator[Block]:
    yield from _inherited_blocks()
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block and connection.commit_on_exit and not test_blocks(connection):
            hooks, savepoints = connection.run_on_commit, set(connection.savepoint_ids)
            if not (hooks and isinstance(hooks[0][1], Block) and hooks[0][0] == savepoints):
                # First, as the program's own callbacks may wait for the thread, or raise.
                hooks.insert(0, (savepoints, Block(), False))
            yield hooks[0][1]


def refuse_inherited() -> None:
    """A thread has a connection of its own, so it cannot join the block that started it."""
    if _inherited_blocks():
        raise inheritance.refusal("Enqueue in the block's own thread, start this one in on_commit")


def _is_open(connection: Any) -> bool:
    if test_blocks(connection):
        return _outermost_savepoint(connection) is not None
    is_manual = connection.connection is not None and not connection.autocommit
    return bool(connection.in_atomic_block or is_manual)


def test_blocks(connection: Any) -> list[Any]:
    """The blocks that `TestCase` opens around a class and a test. They never commit."""
    return [block for block in connection.atomic_blocks if block._from_testcase]


def _outermost_savepoint(connection: Any) -> str | None:
    """Under `TestCase`, it stands for the transaction that the code under test began."""
    own = connection.savepoint_ids[len(test_blocks(connection)) - 1 :]
    return next(filter(None, own), None)


class DjangoTransaction(Transaction):
    is_bound_to_thread = True

    def __init__(self, alias: str) -> None:
        self.connection = connection = connections[alias]
        if connection.vendor not in DIALECTS:
            raise ConfigurationError(
                f"jobkeel cannot join a transaction on {connection.vendor}. "
                "Enqueue in transaction.on_commit"
            )
        self.dialect = DIALECTS[connection.vendor]
        self.is_open = _is_open(connection)
        self.is_durable = not (self.dialect == "sqlite" and connection.is_in_memory_db())
        self.has_hook = connection.in_atomic_block and connection.commit_on_exit
        self._raw = connection.connection

    @property
    def source(self) -> Any:
        config = self.connection.settings_dict
        return _Database(self.connection.alias, config["HOST"], config["PORT"], config["NAME"])

    def run(self, sql: str, parameters: Sequence[object]) -> Reply:
        with self.connection.cursor() as cursor:
            cursor.execute(in_style(sql, "format"), list(parameters))
            return reply_of(cursor)

    def on_commit(self, callback: Callable[[], None]) -> None:
        connection = self.connection
        if not test_blocks(connection):
            connection.on_commit(callback)
            return
        if _commit_in_test not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, _commit_in_test)
        connection.on_commit(InTest(callback, _outermost_savepoint(connection)))

    def has_ended(self) -> bool:
        return self.connection.connection is not self._raw or bool(self.connection.autocommit)


@cache
class _Database:
    """One object for a database alias, as each thread has a connection of its own."""

    def __init__(self, *address: object) -> None:
        self.address = address


class InTest:
    """Django forgets it if its savepoint is rolled back, as it does any callback."""

    def __init__(self, callback: Callable[[], None], savepoint: str | None) -> None:
        self._callback: Callable[[], None] | None = callback
        self.savepoint = savepoint

    def __call__(self) -> None:
        callback, self._callback = self._callback, None
        if callback is not None:
            callback()


def _commit_in_test(execute: Any, sql: Any, parameters: Any, many: bool, context: Any) -> Any:
    result = execute(sql, parameters, many, context)
    if isinstance(sql, str) and sql.startswith("RELEASE SAVEPOINT"):
        connection = context["connection"]
        for entry in connection.run_on_commit[:]:
            callback = entry[1]
            if isinstance(callback, InTest) and callback.savepoint == sql.split()[-1].strip('"`'):
                connection.run_on_commit.remove(entry)
                callback()
    return result


def adapt(tx: Any) -> Transaction | None:
    is_djangos = isinstance(tx, BaseDatabaseWrapper | ConnectionProxy)
    return DjangoTransaction(tx.alias) if is_djangos else None
