"""The SQL store. Unfinished jobs are in one small, busy table, and finished ones in another."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from jobkeel.errors import Conflict
from jobkeel.model.changes import Cell, Changes, Position, Query
from jobkeel.model.records import FINISHED, UNFINISHED, Record, State, load_record
from jobkeel.stores.protocol import LAST_CHARACTER, Listener
from jobkeel.stores.sql import schema
from jobkeel.stores.sql.commit import Commit
from jobkeel.stores.sql.database import DONE_RECORD, LIVE_RECORD, Database, Row, Session, chunks

CELL = "name, version, value, due"
LIVE_STATE = "CASE WHEN worker IS NULL THEN state ELSE 'running' END"
PAGE = 2000


def _records(rows: Sequence[Row]) -> list[Record]:
    return [load_record(*row) for row in rows]


def _cells(rows: Sequence[Row]) -> list[Cell]:
    return [Cell(*row) for row in rows]


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.description = database.description
        self._cells = f"{database.prefix}_cells"
        self._labels = f"{database.prefix}_labels"
        self._tallies = f"{database.prefix}_tallies"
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
        Commit(self._checked_database(), changes).run()

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        try:
            rows = self._checked_database().claim(worker, quotas, until)
        except Conflict:
            return []
        return [load_record(row[0], row[1], row[2], worker) for row in rows]

    def heads(self, depth: int, lanes: Sequence[str] | None = None) -> list[Position]:
        with self._reading() as session:
            if lanes is None:
                firsts = self.database.ready_heads(session)
                if depth == 1:
                    return firsts
                lanes = [position.lane for position in firsts]
            return self.database.heads(session, depth, lanes)

    def lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        with self._reading() as session:
            highest = sys.float_info.max if until is None else min(until, sys.float_info.max)
            return _records(self.database.lane(session, lane, min(limit, 2**31 - 1), highest))

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        found: list[Row] = []
        for chunk in chunks(ids, PAGE):
            among, values = self.database.among("id", chunk)
            # One statement, so that a job that moves between the tables is seen in one of them.
            found += self._query(
                f"SELECT {LIVE_RECORD} FROM {self.database.live} WHERE {among} UNION ALL "
                f"SELECT {DONE_RECORD} FROM {self.database.done} WHERE {among}",
                *values,
                *values,
            )
        return _records(found)

    def search(self, query: Query) -> list[Record]:
        parts = []
        unfinished = [state for state in UNFINISHED if state in query.states]
        if unfinished and query.finished_before is None:
            parts.append(self._search_table(query, unfinished))
        if query.worker is None:
            finished = [state for state in FINISHED if state in query.states]
            # The index gives one state in order; a label or an id gives its own few rows.
            apart = query.label is None and query.id_prefix is None
            for states in [[state] for state in finished] if apart else filter(None, [finished]):
                parts.append(self._search_table(query, states))
        if not parts:
            return []
        sql = " UNION ALL ".join(
            f"SELECT * FROM ({part}) AS part{number}" for number, (part, _) in enumerate(parts)
        )
        parameters = [value for _, values in parts for value in values]
        with self._reading(patient=True) as session:
            rows = session.query(f"{sql} ORDER BY 2 DESC LIMIT ?", [*parameters, query.limit])
        return _records(rows)

    def _search_table(self, query: Query, states: list[State]) -> tuple[str, list[object]]:
        is_live = states[0] in UNFINISHED
        source = self.database.live if is_live else self.database.done
        order = "serial"
        if query.label is not None:
            source, order = f"{self._labels} JOIN {source} ON id = job", "position"
        tests = {
            "label = ?": query.label,
            "queue = ?": query.queue,
            "name = ?": query.name,
            "worker = ?": query.worker,
            "finished < ?": query.finished_before,
            f"{order} < ?": query.before,
            "id >= ?": query.id_prefix,
            "id < ?": None if query.id_prefix is None else query.id_prefix + LAST_CHARACTER,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        listed = ",".join(f"'{state.value}'" for state in states)
        where = " AND ".join([f"{LIVE_STATE if is_live else 'state'} IN ({listed})", *given])
        if query.id_prefix is not None:
            order += " + 0"  # keeps the planner on the index of ids
        columns = LIVE_RECORD if is_live else f"{DONE_RECORD} AS worker"
        sql = f"SELECT {columns} FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT ?"
        return sql, [*given.values(), query.limit]

    def expired(self, now: float, limit: int) -> list[Record]:
        sql = f"SELECT {DONE_RECORD} FROM {self.database.done} WHERE expires <= ?"
        return _records(self._query(f"{sql} ORDER BY expires LIMIT ?", now, limit))

    def counts(self) -> dict[tuple[str, State], int]:
        with self._reading(patient=True) as session:
            rows = session.query(
                f"SELECT queue, {LIVE_STATE}, COUNT(*) FROM {self.database.live} GROUP BY 1, 2 "
                f"UNION ALL SELECT queue, state, SUM(amount) FROM {self._tallies} GROUP BY 1, 2"
            )
        return {(queue, State(state)): int(count) for queue, state, count in rows if count}

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        found: list[Row] = []
        for chunk in chunks(keys, PAGE):
            among, values = self.database.among("name", chunk)
            found += self._query(f"SELECT {CELL} FROM {self._cells} WHERE {among}", *values)
        return _cells(found)

    def scan_cells(self, prefix: str, limit: int, before: str | None = None) -> list[Cell]:
        sql = f"SELECT {CELL} FROM {self._cells} WHERE name >= ? AND name < ?"
        end = min(filter(None, (before, prefix + LAST_CHARACTER)))
        return _cells(self._query(f"{sql} ORDER BY name DESC LIMIT ?", prefix, end, limit))

    def due_cells(self, until: float, limit: int, prefix: str = "") -> list[Cell]:
        sql = f"SELECT {CELL} FROM {self._cells} WHERE due <= ? AND SUBSTR(name, 1, LENGTH(?)) = ?"
        until = min(until, sys.float_info.max)
        return _cells(self._query(f"{sql} ORDER BY due LIMIT ?", until, prefix, prefix, limit))

    def snapshot(self) -> Iterator[Record | Cell]:
        database = self._checked_database()
        with database.frozen() as session:
            for row in _pages(session, self._cells, CELL, "name", ""):
                yield Cell(*row)
            for state in FINISHED:
                source = f"(SELECT * FROM {database.done} WHERE state = '{state.value}') AS part"
                for row in _pages(session, source, DONE_RECORD, "serial", 0):
                    yield load_record(*row)
            # Not every database indexes live jobs by serial, so their order is read once.
            ids = [
                row[0] for row in session.query(f"SELECT id FROM {database.live} ORDER BY serial")
            ]
            for chunk in chunks(ids, 200):
                among, values = database.among("id", chunk)
                sql = f"SELECT {LIVE_RECORD} FROM {database.live} WHERE {among} ORDER BY serial"
                yield from _records(session.query(sql, values))

    def notify(self) -> None:
        self.database.notify()

    def listen(self) -> Listener:
        return self._checked_database().listen()

    def tidy(self) -> None:
        self._fold_tallies()
        self.database.tidy()

    def _fold_tallies(self) -> None:
        """Each commit adds its own rows, so that none waits for a counter. This sums them."""
        sql = f"SELECT serial, amount, queue, state FROM {self._tallies} LIMIT 50000"
        rows = self._query(sql)
        totals: Counter[tuple[str, str]] = Counter()
        for _, amount, queue, state in rows:
            totals[queue, state] += amount
        if len(rows) < len(totals) + 50:
            return
        with suppress(Conflict), self.database.writing() as session:
            for chunk in chunks([row[:2] for row in rows], PAGE):
                deleted = self.database.delete_pairs(
                    session, self._tallies, "serial, amount", chunk
                )
                if deleted != len(chunk):
                    raise Conflict("another worker folded them")
            if sums := [(*key, amount) for key, amount in totals.items() if amount]:
                self.database.insert(session, self._tallies, "queue, state, amount", sums)

    def close(self) -> None:
        self.database.close()


def _pages(session: Session, source: str, columns: str, key: str, last: object) -> Iterator[Row]:
    sql = f"SELECT {key}, {columns} FROM {source} WHERE {key} > ? ORDER BY 1 LIMIT 200"
    while rows := session.query(sql, (last,)):
        yield from (row[1:] for row in rows)
        last = rows[-1][0]
