"""The SQL store. Unfinished jobs are in one small, busy table, and finished ones in another."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from operator import attrgetter

from jobkeel.errors import Conflict, StoreUnavailable
from jobkeel.model.changes import NO_LIMIT, Cell, Changes, KeyRange, Position, Query
from jobkeel.model.lanes import READY_END, READY_PREFIX
from jobkeel.model.records import Record, State, load_record
from jobkeel.stores.protocol import LAST_CHARACTER, Listener
from jobkeel.stores.sql import schema, snapshot
from jobkeel.stores.sql.database import (
    CELL,
    PAGE,
    Database,
    Row,
    Session,
    chunks,
    just_above,
    text,
)
from jobkeel.stores.sql.search import LIVE_STATE, Search
from jobkeel.stores.sql.tallies import Folder


def _records(rows: Sequence[Row]) -> list[Record]:
    return [load_record(*row) for row in rows]


def _cells(rows: Sequence[Row]) -> list[Cell]:
    return [Cell(*row) for row in rows]


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.description = database.description
        self._cells = database.cells
        self._folder = Folder()
        self._checked = False

    def _checked_database(self) -> Database:
        if not self._checked:
            schema.check(self.database)
            self._checked = True
        return self.database

    def _reading(self, *, patient: bool = False) -> AbstractContextManager[Session]:
        return self._checked_database().reading(patient=patient)

    def _query(self, sql: str, *parameters: object) -> Sequence[Row]:
        with self._reading() as session:
            return session.query(sql, parameters)

    def migrate(self) -> int:
        return schema.migrate(self.database)

    def now(self) -> float:
        return float(self._query(f"SELECT {self.database.now}")[0][0])

    def commit(self, changes: Changes) -> None:
        self._checked_database().commit(changes)

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        try:
            return self._checked_database().claim(worker, quotas, until)
        except Conflict:
            return []

    def ready_heads(
        self, prefix: str = READY_PREFIX, after: str = "", limit: int = NO_LIMIT
    ) -> list[Position]:
        low = max(READY_PREFIX, prefix, just_above(after))
        high = min(READY_END, prefix + LAST_CHARACTER)
        with self._reading() as session:
            return self.database.ready_heads(session, low, high, min(limit, NO_LIMIT))

    def heads(self, depth: int, lanes: Sequence[str]) -> list[Position]:
        with self._reading() as session:
            return self.database.heads(session, min(depth, NO_LIMIT), lanes)

    def rank_heads(self, lanes: Sequence[str], ranks: int) -> list[Record]:
        with self._reading(patient=True) as session:
            return _records(self.database.rank_heads(session, lanes, min(ranks, NO_LIMIT)))

    def lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        return self._fronts(limit, [lane], sys.float_info.max if until is None else until)

    def fronts(self, depth: int, lanes: Sequence[str]) -> list[Record]:
        return self._fronts(depth, lanes, sys.float_info.max)

    def _fronts(self, depth: int, lanes: Sequence[str], until: float) -> list[Record]:
        depth, until = min(depth, NO_LIMIT), min(until, sys.float_info.max)
        with self._reading() as session:
            return _records(self.database.fronts(session, depth, lanes, until))

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        database = self.database
        found: list[Row] = []
        for chunk in chunks(ids, PAGE):
            among, values = database.among("id", chunk)
            # One statement, so that a job that moves between the tables is seen in one of them.
            found += self._query(
                f"SELECT {database.live_record} FROM {database.live} WHERE {among} UNION ALL "
                f"SELECT {database.done_record} FROM {database.done} WHERE {among}",
                *values,
                *values,
            )
        return _records(found)

    def search(self, query: Query) -> list[Record]:
        database = self._checked_database()
        if query.worker is not None:
            # A worker asks this just after an outage, when its connection may be dead. So the
            # first try has the short timeout, which is enough unless the backlog is huge.
            with suppress(StoreUnavailable), database.reading() as session:
                return _records(Search(database, session, query).rows())
        opened = database.following_indexes() if query.label else database.reading(patient=True)
        with opened as session:
            rows = Search(database, session, query).rows()
        return _records(rows)

    def expired(self, now: float, limit: int) -> list[Record]:
        sql = f"SELECT {self.database.done_record} FROM {self.database.done} WHERE expires <= ?"
        return _records(self._query(f"{sql} ORDER BY expires LIMIT ?", now, limit))

    def counts(self) -> dict[tuple[str, State], int]:
        with self._reading(patient=True) as session:
            rows = session.query(
                f"SELECT queue, {LIVE_STATE}, COUNT(*) FROM {self.database.live} GROUP BY 1, 2 "
                f"UNION ALL SELECT queue, state, SUM(amount) FROM {self.database.tallies} "
                "GROUP BY 1, 2"
            )
        return {(queue, State(state)): int(count) for queue, state, count in rows if count}

    def failure_counts(self, limit: int, group: str | None = None) -> dict[str, int]:
        where, values = ("", []) if group is None else ("WHERE name = ?", [group])
        with self._reading(patient=True) as session:
            rows = session.query(
                f"SELECT name, SUM(amount) FROM {self.database.failure_tallies} {where} "
                "GROUP BY 1 HAVING SUM(amount) > 0 ORDER BY 2 DESC, 1 DESC LIMIT ?",
                [*values, limit],
            )
        return {text(name): int(count) for name, count in rows}

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        found: list[Row] = []
        for chunk in chunks(keys, PAGE):
            among, values = self.database.among("name", chunk)
            found += self._query(f"SELECT {CELL} FROM {self._cells} WHERE {among}", *values)
        return _cells(found)

    def scan_cells(self, prefix: str, limit: int, before: str | None = None) -> list[Cell]:
        return self.scan_ranges([KeyRange(prefix, before)], limit)[0]

    def scan_ranges(self, ranges: Sequence[KeyRange], limit: int) -> list[list[Cell]]:
        ends = [(low, min(filter(None, (before, low + LAST_CHARACTER)))) for low, before in ranges]
        with self._reading() as session:
            rows = self.database.scan(session, ends, min(limit, NO_LIMIT))
        found: list[list[Cell]] = [[] for _ in ranges]
        for number, key, *rest in rows:
            found[number].append(Cell(text(key), *rest))
        return [sorted(cells, key=attrgetter("key"), reverse=True) for cells in found]

    def due_cells(self, until: float, limit: int, prefixes: Sequence[str]) -> list[Cell]:
        wanted = " OR ".join(["SUBSTR(name, 1, LENGTH(?)) = ?"] * len(prefixes))
        sql = f"SELECT {CELL} FROM {self._cells} WHERE due <= ? AND ({wanted}) ORDER BY due LIMIT ?"
        twice = [prefix for prefix in prefixes for _ in range(2)]
        return _cells(self._query(sql, min(until, sys.float_info.max), *twice, limit))

    def snapshot(self) -> Iterator[Record | Cell]:
        database = self._checked_database()
        with database.frozen() as session:
            yield from snapshot.read_all(database, session)

    def notify(self) -> None:
        self.database.notify()

    def listen(self) -> Listener:
        return self._checked_database().listen()

    def tidy(self) -> None:
        self._folder.fold_if_due(self._checked_database())
        self.database.tidy()

    def close(self) -> None:
        self.database.close()
