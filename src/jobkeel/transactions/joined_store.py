"""The SQL store as seen from inside a caller's transaction."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, cast

from msgspec.structs import replace

from jobkeel.errors import Conflict
from jobkeel.model.changes import Cell, Changes
from jobkeel.model.records import Record
from jobkeel.stores.sql.caller import Duplicate
from jobkeel.stores.sql.commit import Commit
from jobkeel.stores.sql.database import Database, Session, savepoint, text
from jobkeel.stores.sql.store import SqlStore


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

    def commit(self, changes: Changes) -> None:
        Commit(cast(Database, self), changes).run()

    @contextmanager
    def writing(self, *, single: bool = False, size: int = 0) -> Iterator[Session]:
        if single:
            yield self._session
        elif self.may_conflict:
            with self._database.impatient_savepoint(self._session):
                yield self._session
        else:
            with savepoint(self._session):
                yield self._session


class Absent(Exception):
    """Undoes a trial insert."""


class JoinedStore(SqlStore):
    """Its reads see what is committed now, and what this transaction wrote.

    The transaction's snapshot would not do. It may show a unique key as held that has since been
    freed, and the new job would then be dropped as a duplicate.
    """

    def __init__(self, store: SqlStore, session: Session) -> None:
        self.view = View(store.database, session)
        super().__init__(cast(Database, self.view))
        self._committed = store
        self._session = session

    def leave(self) -> None:
        """A unit of work outlives the enqueue, and must not keep or use the caller's connection."""
        self.database, self._has_snapshot = self._committed.database, False
        del self.view, self._session

    def _checked_database(self) -> Database:
        return self.database

    def commit(self, changes: Changes) -> None:
        new_keys = {
            (self._cells, "name"): [cell.key for cell in changes.new_cells],
            (self.database.live, "id"): [] if changes.fresh else [job.id for job in changes.added],
        }
        if self.view.may_conflict and self._committed.database.would_wait(new_keys):
            raise Conflict("another transaction has written the same key or id")
        super().commit(changes)

    @cached_property
    def _has_snapshot(self) -> bool:
        return self.database.has_snapshot(self._session)

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        committed = self._committed.jobs(ids) if self._has_snapshot else []
        return list({job.id: job for job in super().jobs(ids) + committed}.values())

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        if not keys or not self._has_snapshot:
            return self._visible_cells(keys)
        committed = {cell.key: cell for cell in self._committed.cells(keys)}
        others = self._visible_cells([key for key in keys if key not in committed])
        return [*committed.values(), *filter(self._is_own, others)]

    def _visible_cells(self, keys: Sequence[str]) -> list[Cell]:
        return [replace(cell, key=text(cell.key)) for cell in super().cells(keys)]

    def _is_own(self, cell: Cell) -> bool:
        """Whether this transaction wrote the cell, or else others deleted it after the snapshot.

        A read cannot tell the two apart, but a trial insert can: it fails only in the first case.
        """
        row = (cell.key, cell.version, cell.value)
        try:
            with self.database.writing() as session:
                self.database.insert(session, self._cells, "name, version, value", [row])
                raise Absent
        except Absent:
            return False
        except Duplicate:
            return True
