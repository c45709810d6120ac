"""Finding jobs in SQL, highest serial first.

Finished jobs are indexed by kind (state, queue and name) and then serial, and the tallies list
the kinds. So one index serves every filter, however rare its jobs are.
"""

import heapq
from operator import itemgetter

from jobkeel.model.changes import Query
from jobkeel.model.records import FINISHED, UNFINISHED, State
from jobkeel.stores.protocol import LAST_CHARACTER
from jobkeel.stores.sql.database import (
    PAGE,
    Database,
    Row,
    Session,
    Statement,
    chunks,
)

LIVE_STATE = "CASE WHEN worker IS NULL THEN state ELSE 'running' END"
OF_KIND = "state = ? AND queue = ? AND name = ?"
KINDS_AT_ONCE = 50
WINDOW, LONGEST_PAGE, FEW_FINISHED = 200, 2000, 30_000


def kinds(database: Database, session: Session) -> list[Row]:
    """Each state, queue and name that some finished job has."""
    sql = f"SELECT state, queue, name FROM {database.prefix}_tallies"
    return list(session.query(f"{sql} GROUP BY 1, 2, 3 HAVING SUM(amount) > 0"))


def _given(tests: dict[str, object]) -> dict[str, object]:
    return {test: value for test, value in tests.items() if value is not None}


class Search:
    def __init__(self, database: Database, session: Session, query: Query) -> None:
        self._database = database
        self._session = session
        self._query = query

    def rows(self) -> list[Row]:
        query = self._query
        unfinished = [s for s in UNFINISHED if s in query.states and query.finished_before is None]
        finished = [s for s in FINISHED if s in query.states and query.worker is None]
        if query.label is not None:
            return self._by_label(unfinished, finished)
        if query.id_prefix is not None:
            return self._tables(unfinished, finished)
        # Unfinished jobs first, so that one that finishes meanwhile is not missed.
        rows = list(self._session.query(*self._table(unfinished))) if unfinished else []
        by_serial = {row[1]: row for row in rows + (self._by_kind(finished) if finished else [])}
        return heapq.nlargest(query.limit, by_serial.values(), key=itemgetter(1))

    def _by_label(self, unfinished: list[State], finished: list[State]) -> list[Row]:
        """Walking a large label looks up each of its jobs, so two shorter ways come first."""
        query, database = self._query, self._database
        if query.limit > LONGEST_PAGE:
            return self._tables(unfinished, finished)
        tests = _given({"label = ?": query.label, "position < ?": query.before})
        edge = self._session.query(
            f"SELECT position FROM {database.prefix}_labels WHERE {' AND '.join(tests)} "
            "ORDER BY position DESC LIMIT 1 OFFSET ?",
            [*tests.values(), max(2 * query.limit, WINDOW)],
        )
        rows = self._tables(unfinished, finished, edge[0][0] if edge else None)
        if not edge or len(rows) == query.limit:
            return rows
        if not unfinished and query.id_prefix is None and self._count(finished) <= FEW_FINISHED:
            return sorted(self._by_kind(finished), key=itemgetter(1), reverse=True)
        return self._tables(unfinished, finished)

    def _count(self, states: list[State]) -> int:
        sql = f"SELECT state, SUM(amount) FROM {self._database.prefix}_tallies GROUP BY 1"
        return sum(int(amount) for state, amount in self._session.query(sql) if state in states)

    def _tables(
        self, unfinished: list[State], finished: list[State], above: int | None = None
    ) -> list[Row]:
        return self._newest([self._table(part, above) for part in (unfinished, finished) if part])

    def _newest(self, parts: list[Statement]) -> list[Row]:
        """The highest rows of all the parts, whose second column is the serial."""
        if not parts:
            return []
        sql = " UNION ALL ".join(
            f"SELECT * FROM ({part}) AS part{number}" for number, (part, _) in enumerate(parts)
        )
        values = [value for _, given in parts for value in given]
        values.append(self._query.limit)
        return list(self._session.query(f"{sql} ORDER BY 2 DESC LIMIT ?", values))

    def _table(self, states: list[State], above: int | None = None) -> Statement:
        query, database = self._query, self._database
        is_live = states[0] in UNFINISHED
        source, order = database.live if is_live else database.done, "serial"
        if query.label is not None:
            source, order = database.labelled(source), "position"
        tests = _given(
            {
                "label = ?": query.label,
                "queue = ?": query.queue,
                "name = ?": query.name,
                "worker = ?": query.worker,
                "finished < ?": query.finished_before,
                f"{order} < ?": query.before,
                f"{order} > ?": above,
                "id >= ?": query.id_prefix,
                "id < ?": None if query.id_prefix is None else query.id_prefix + LAST_CHARACTER,
            }
        )
        listed = ",".join(f"'{state.value}'" for state in states)
        # As an expression, the state keeps the planner off the index of kinds.
        state = LIVE_STATE if is_live else "COALESCE(state, '')"
        where = " AND ".join([f"{state} IN ({listed})", *tests])
        if states == [State.RUNNING]:
            where += " AND worker IS NOT NULL"
        if query.id_prefix is not None:
            order += " + 0"  # keeps the planner on the index of ids
        columns = database.live_record if is_live else database.done_record
        sql = f"SELECT {columns} FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT ?"
        return sql, [*tests.values(), query.limit]

    def _by_kind(self, states: list[State]) -> list[Row]:
        query, database = self._query, self._database
        wanted = [
            (state, queue, name)
            for state, queue, name in kinds(database, self._session)
            if state in states and query.queue in (None, queue) and query.name in (None, name)
        ]
        labels = f"{database.prefix}_labels"
        # As a scalar subquery, it is looked up for each job, and never turned into a join.
        has_label = f"(SELECT 1 FROM {labels} WHERE label = ? AND position = serial) = 1"
        best: list[Row] = []
        for some in chunks(wanted, KINDS_AT_ONCE):
            lowest = best[-1][1] if best and len(best) == query.limit else None
            tests = _given(
                {
                    "serial < ?": query.before,
                    "serial > ?": lowest,
                    "finished < ?": query.finished_before,
                    has_label: query.label,
                }
            )
            sql = database.of_kind("id, serial", " AND ".join([OF_KIND, *tests]), "DESC")
            found = self._newest([(sql, [*kind, *tests.values(), query.limit]) for kind in some])
            best = heapq.nlargest(query.limit, best + found, key=itemgetter(1))
        rows: list[Row] = []
        for ids in chunks([row[0] for row in best], PAGE):
            among, values = database.among("id", ids)
            rows += self._session.query(
                f"SELECT {database.done_record} FROM {database.done} WHERE {among}", values
            )
        return rows
