"""Folding the tallies, which count the finished jobs of each kind (state, queue and name).

Each commit adds rows of its own, so that none waits for a counter. A fold replaces the rows with
their sums. The tallies of the groups of failures are folded along with them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from jobkeel.errors import Conflict
from jobkeel.stores.sql.database import PAGE, Database, Row, Session, chunks, text
from jobkeel.stores.sql.rows import FAILURE_TALLY, TALLY

FEWEST_SAVED, MOST_SAVED = 50, 50_000  # rows, by one fold
ROWS_IN_ONE_DELETE = 10_000
MOST_FAILURE_ROWS = 5000  # new ones, in one fold


class Folder:
    def __init__(self) -> None:
        self._kinds = 0  # as of this process's last look at all the rows
        self._failures_seen = 0  # the serial up to which this process has folded their tallies

    def fold_if_due(self, database: Database) -> None:
        table = database.tallies
        with database.reading() as session:
            ((first, last),) = session.query(
                f"SELECT (SELECT MIN(serial) FROM {table}), (SELECT MAX(serial) FROM {table})"
            )
        if first is None or not self._is_due(last - first):
            return
        with suppress(Conflict), database.writing(size=200 * MOST_SAVED) as session:
            # The worker that locks the first row folds, and the others go on without waiting.
            sql = f"SELECT 1 FROM {table} WHERE serial = ?{database.update_lock}"
            if session.query(sql, (first,)):
                self._fold(database, session, last - first)

    def _is_due(self, rows: int) -> bool:
        """A fold writes a row for each kind, so it waits until it would save as many."""
        return rows >= 2 * self._kinds + FEWEST_SAVED

    def _fold(self, database: Database, session: Session, span: int) -> None:
        table = database.tallies
        rows = session.query(
            f"SELECT serial, amount, queue, state, name FROM {table} ORDER BY serial LIMIT ?",
            (2 * self._kinds + MOST_SAVED,),
        )
        totals: Counter[tuple[str, ...]] = Counter()
        for _, amount, *kind in rows:
            totals[tuple(kind)] += amount
        sums = [(*kind, amount) for kind, amount in totals.items() if amount]
        self._kinds = len(sums)
        if not self._is_due(span):
            return
        _delete(database, session, table, [row[:2] for row in rows])
        if sums:
            database.insert(session, table, TALLY, sums)
        self._fold_failures(database, session)

    def _fold_failures(self, database: Database, session: Session) -> None:
        """There may be as many groups as failures, so this reads only those that have new rows."""
        table = database.failure_tallies
        new = session.query(
            f"SELECT serial, name FROM {table} WHERE serial > ? ORDER BY serial LIMIT ?",
            (self._failures_seen, MOST_FAILURE_ROWS),
        )
        by_group: defaultdict[str, list[Row]] = defaultdict(list)
        for names in chunks(sorted({text(name) for _, name in new}), PAGE):
            among, values = database.among("name", names)
            sql = f"SELECT name, serial, amount FROM {table} WHERE {among} LIMIT ?"
            for name, serial, amount in session.query(sql, [*values, MOST_SAVED]):
                by_group[text(name)].append((serial, amount))
        several = {name: rows for name, rows in by_group.items() if len(rows) > 1}
        _delete(database, session, table, [row for rows in several.values() for row in rows])
        totals = [(name, sum(amount for _, amount in rows)) for name, rows in several.items()]
        if sums := [total for total in totals if total[1]]:
            database.insert(session, table, FAILURE_TALLY, sums)
        if new:
            self._failures_seen = new[-1][0]


def _delete(database: Database, session: Session, table: str, rows: Sequence[Row]) -> None:
    for chunk in chunks(rows, ROWS_IN_ONE_DELETE):
        if database.delete_pairs(session, table, "serial, amount", chunk) != len(chunk):
            raise Conflict("another worker folded them")
