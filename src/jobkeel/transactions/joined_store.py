"""The SQL store as seen from inside a caller's transaction."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, cast

from msgspec.structs import replace

from jobkeel.errors import Conflict, StoreError
from jobkeel.model.changes import Cell, Changes
from jobkeel.model.records import Record
from jobkeel.policy import gates
from jobkeel.stores.sql.database import PAGE, Database, Row, Session, chunks
from jobkeel.stores.sql.store import SqlStore
from jobkeel.transactions.base import text
from jobkeel.transactions.session import Duplicate

_IMPATIENT = {
    # Only MariaDB reads the comment. MySQL's least is 1, and in a strict mode it refuses 0.
    "innodb_lock_wait_timeout": "1 /*M! - 1 */",
    # With it, MariaDB ends a transaction that takes a key which was freed since its snapshot.
    "innodb_snapshot_isolation": "OFF",
}


@contextmanager
def savepoint(session: Session) -> Iterator[None]:
    session.execute("SAVEPOINT jobkeel")
    try:
        yield
    except BaseException:
        with suppress(StoreError):  # the transaction is gone, and the first error says why
            session.execute("ROLLBACK TO SAVEPOINT jobkeel")
            session.execute("RELEASE SAVEPOINT jobkeel")
        raise
    session.execute("RELEASE SAVEPOINT jobkeel")


@contextmanager
def impatient_savepoint(session: Session, dialect: str) -> Iterator[None]:
    """Locks are not waited for: on MySQL, a deadlock among waiters ends a whole transaction."""
    if dialect == "postgres":
        with savepoint(session):
            before = session.query("SELECT current_setting('lock_timeout')")[0][0]
            session.execute("SET LOCAL lock_timeout = '500ms'")
            yield
            session.query("SELECT set_config('lock_timeout', ?, true)", (before,))
        return
    rows = session.query(f"SHOW VARIABLES WHERE Variable_name IN {tuple(_IMPATIENT)}")
    before = {text(name): text(value) for name, value in rows}
    _set(session, {name: _IMPATIENT[name] for name in before})
    try:
        with savepoint(session):
            yield
    finally:
        _set(session, before)


def _set(session: Session, variables: dict[str, str]) -> None:
    session.execute(f"SET SESSION {', '.join(map(' = '.join, variables.items()))}")


class View:
    """The store's database, with every statement on the caller's connection."""

    def __init__(self, database: Database, session: Session) -> None:
        self._database = database
        self._session = session
        self.may_conflict = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database, name)

    def reading(self, *, patient: bool = False) -> AbstractContextManager[Session]:
        return nullcontext(self._session)

    @contextmanager
    def writing(self, *, single: bool = False) -> Iterator[Session]:
        if single:
            yield self._session
        elif self.may_conflict:
            with impatient_savepoint(self._session, self._database.dialect):
                yield self._session
        else:
            with savepoint(self._session):
                yield self._session


class Absent(Exception):
    """Undoes a trial insert."""


class JoinedStore(SqlStore):
    """What is committed now, and what this transaction wrote.

    A snapshot would not do: a key that it shows as held may be free, and the job be lost.
    """

    def __init__(self, store: SqlStore, session: Session) -> None:
        self.view = View(store.database, session)
        super().__init__(cast(Database, self.view))
        self._committed = store
        self._session = session

    def leave(self) -> None:
        """A ledger outlives the enqueue, and must not keep or use the caller's connection."""
        self.database, self._has_snapshot = self._committed.database, False
        del self.view, self._session

    def _checked_database(self) -> Database:
        return self.database

    def commit(self, changes: Changes) -> None:
        # An insert on MySQL waits a second at least, which is long enough for a deadlock.
        may_wait = self.view.may_conflict and self.database.dialect == "mysql"
        if may_wait and self._has_rival(changes):
            raise Conflict("another transaction has written the same key or id")
        super().commit(changes)

    def _has_rival(self, changes: Changes) -> bool:
        """Whether a key or an id is taken, be it by a transaction that is still open."""
        database = self._committed.database
        wanted = {
            (self._cells, "name"): [cell.key for cell in changes.new_cells],
            (database.live, "id"): [] if changes.fresh else [job.id for job in changes.added],
        }
        found: list[Row] = []
        with database.reading() as session:
            session.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN")
            for (table, column), keys in wanted.items():
                for chunk in chunks(keys, PAGE):
                    among, values = database.among(column, chunk)
                    found += session.query(f"SELECT 1 FROM {table} WHERE {among} LIMIT 1", values)
            session.execute("COMMIT")
        return bool(found)

    @cached_property
    def _has_snapshot(self) -> bool:
        if self.database.dialect != "postgres":
            return True  # MySQL does not tell the level of a transaction that has begun
        level = self._session.query("SELECT current_setting('transaction_isolation')")[0][0]
        return not level.startswith("read ")

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        committed = self._committed.jobs(ids) if self._has_snapshot else []
        return list({job.id: job for job in super().jobs(ids) + committed}.values())

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        keys = [key for key in keys if not key.startswith(gates.GATE)]  # a worker passes those
        if not keys or not self._has_snapshot:
            return self._visible_cells(keys)
        committed = {cell.key: cell for cell in self._committed.cells(keys)}
        others = self._visible_cells([key for key in keys if key not in committed])
        return [*committed.values(), *filter(self._is_own, others)]

    def _visible_cells(self, keys: Sequence[str]) -> list[Cell]:
        return [replace(cell, key=text(cell.key)) for cell in super().cells(keys)]

    def _is_own(self, cell: Cell) -> bool:
        """As opposed to deleted since the snapshot. Only a write looks past a snapshot."""
        row = (cell.key, cell.version, cell.value)
        try:
            with self.database.writing() as session:
                self.database.insert(session, self._cells, "name, version, value", [row])
                raise Absent
        except Absent:
            return False
        except Duplicate:
            return True
