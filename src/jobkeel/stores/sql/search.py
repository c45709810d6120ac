"""Finding jobs in SQL, highest serial first.

Finished jobs are indexed by kind (state, queue and name) and then serial, and the tallies list
the kinds. So one index serves every filter, however rare its jobs are.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from jobkeel.model.changes import Fragment, Query
from jobkeel.model.records import FINISHED, UNFINISHED, State
from jobkeel.stores.protocol import LAST_CHARACTER
from jobkeel.stores.sql.database import (
    PAGE,
    Database,
    Row,
    Session,
    Statement,
    chunks,
    text,
)

LIVE_STATE = "CASE WHEN worker IS NULL THEN state ELSE 'running' END"
WINDOW, LONGEST_PAGE, FEW_FINISHED = 200, 2000, 30_000
# By dialect, the tests for an exact fragment and for one in any case. Each takes a pattern in hex.
_HOLDS = {
    "sqlite": ("CAST(body AS TEXT) LIKE CAST(X'{}' AS TEXT)",) * 2,
    "postgres": (
        "body LIKE decode('{}', 'hex')",
        "lower(encode(body, 'escape') COLLATE \"C\") LIKE encode(decode('{}', 'hex'), 'escape')",
    ),
    "mysql": (
        "body LIKE X'{}'",
        "CONVERT(body USING latin1) LIKE CONVERT(X'{}' USING latin1)",
    ),
}


def kinds(database: Database, session: Session, query: Query | None = None) -> list[Row]:
    """Each state, queue and name that some finished job has, and that the query allows."""
    query = query or Query()
    tests = _given({"queue = ?": query.queue, "name = ?": query.name})
    where = " AND ".join([f"state IN ({_listed(query.states)})", *tests])
    sql = f"SELECT state, queue, name FROM {database.tallies} WHERE {where}"
    return list(session.query(f"{sql} GROUP BY 1, 2, 3 HAVING SUM(amount) > 0", [*tests.values()]))


def first_finished(
    database: Database,
    session: Session,
    wanted: Sequence[Row],
    tests: dict[str, object],
    limit: int,
    *,
    newest: bool,
) -> list[tuple[int, str]]:
    """The serials and ids of the newest or the oldest finished jobs of the wanted kinds.

    It reads a few jobs of every kind, and then more of each kind whose jobs all made the list.
    """
    order, within = ("DESC", "serial >= ?") if newest else ("ASC", "serial <= ?")
    best: dict[int, str] = {}
    depth = 0
    while wanted and depth < limit:
        depth = min(limit, max(8 * depth, max(2 * limit, WINDOW) // len(wanted) + 1))
        rows = database.of_kinds(session, wanted, tests, order, depth)
        best.update((serial, text(id)) for serial, id, *_ in rows)
        best = dict(sorted(best.items(), reverse=newest)[:limit])
        listed = Counter(tuple(kind) for serial, _, *kind in rows if serial in best)
        wanted = [kind for kind, count in listed.items() if count == depth]
        if len(best) == limit:
            tests = tests | {within: next(reversed(best))}
    return list(best.items())


def _listed(states: Sequence[State]) -> str:
    return ",".join(f"'{state.value}'" for state in states)


def _given(tests: dict[str, object]) -> dict[str, object]:
    return {test: value for test, value in tests.items() if value is not None}


def _holds(database: Database, fragment: Fragment) -> str:
    if database.dialect == "sqlite" and not fragment.data.isascii():
        return f"instr(body, X'{fragment.data.hex()}')"  # its LIKE is quick only for ASCII
    pattern = b"%" + fragment.data + b"%"
    return _HOLDS[database.dialect][fragment.any_case].format(pattern.hex())


class Search:
    def __init__(self, database: Database, session: Session, query: Query) -> None:
        self._database = database
        self._session = session
        self._query = query

    def rows(self) -> list[Row]:
        query = self._query
        unfinished = [s for s in UNFINISHED if s in query.states and query.finished_before is None]
        finished = [s for s in FINISHED if s in query.states and query.worker is None]
        if query.fragments and (query.label is not None or self._reads_in_order()):
            return self._tables(unfinished, finished)
        if query.label is not None:
            return self._by_label(unfinished, finished)
        if query.id_prefix is not None:
            return self._tables(unfinished, finished)
        # Unfinished jobs first, so that one that finishes meanwhile is not missed.
        rows = list(self._session.query(*self._table(unfinished))) if unfinished else []
        by_serial = {row[1]: row for row in rows + (self._by_kind() if finished else [])}
        return heapq.nlargest(query.limit, by_serial.values(), key=itemgetter(1))

    def _reads_in_order(self) -> bool:
        """Whether to read the finished jobs straight through: SQLite keeps them by serial."""
        query = self._query
        is_narrow = query.name or query.queue or State.SUCCEEDED not in query.states
        return self._database.dialect == "sqlite" and not is_narrow

    def _narrowing(self, order: str) -> dict[str, object]:
        query = self._query
        if not query.fragments:
            return {f"{order} > ?": query.after} if query.after else {}
        holds = " OR ".join(_holds(self._database, each) for each in query.fragments)
        return {f"{order} > ? AND ({holds})": query.after}

    def _by_label(self, unfinished: list[State], finished: list[State]) -> list[Row]:
        """Reading through a large label looks up each of its jobs, so it is the last resort.

        The label's newest jobs may fill the page. If not, and few jobs are in the wanted states,
        it is cheaper to test those jobs for the label.
        """
        query, database = self._query, self._database
        if query.limit > LONGEST_PAGE:
            return self._tables(unfinished, finished)
        tests = _given({"label = ?": query.label, "position < ?": query.before})
        edge = self._session.query(
            f"SELECT position FROM {database.labels} WHERE {' AND '.join(tests)} "
            "ORDER BY position DESC LIMIT 1 OFFSET ?",
            [*tests.values(), max(2 * query.limit, WINDOW)],
        )
        rows = self._tables(unfinished, finished, edge[0][0] if edge else None)
        if not edge or len(rows) == query.limit:
            return rows
        if not unfinished and query.id_prefix is None and self._count(finished) <= FEW_FINISHED:
            return sorted(self._by_kind(), key=itemgetter(1), reverse=True)
        return self._tables(unfinished, finished)

    def _count(self, states: list[State]) -> int:
        sql = f"SELECT state, SUM(amount) FROM {self._database.tallies} GROUP BY 1"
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
        tests = self._narrowing(order) | tests
        # As an expression, the state keeps the planner off the index of kinds.
        state = LIVE_STATE if is_live else "COALESCE(state, '')"
        where = " AND ".join([f"{state} IN ({_listed(states)})", *tests])
        if states == [State.RUNNING]:
            where += " AND worker IS NOT NULL"
        if query.id_prefix is not None:
            order += " + 0"  # keeps the planner on the index of ids
        columns = database.live_record if is_live else database.done_record
        sql = f"SELECT {columns} FROM {source} WHERE {where} ORDER BY {order} DESC LIMIT ?"
        return sql, [*tests.values(), query.limit]

    def _by_kind(self) -> list[Row]:
        query, database, session = self._query, self._database, self._session
        # As a scalar subquery, it is looked up for each job, and never turned into a join.
        has_label = f"(SELECT 1 FROM {database.labels} WHERE label = ? AND position = serial) = 1"
        tests = _given(
            {
                "serial < ?": query.before,
                "finished < ?": query.finished_before,
                has_label: query.label,
            }
        )
        tests |= self._narrowing("serial")
        wanted = kinds(database, session, query)
        best = first_finished(database, session, wanted, tests, query.limit, newest=True)
        rows: list[Row] = []
        for ids in chunks([id for _, id in best], PAGE):
            among, values = database.among("id", ids)
            rows += self._session.query(
                f"SELECT {database.done_record} FROM {database.done} WHERE {among}", values
            )
        return rows
