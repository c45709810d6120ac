"""Folding the tallies, which count the finished jobs of each kind (state, queue and name).

Each commit adds rows of its own, so that none waits for a counter. A fold replaces the rows with
their sums.
"""

from collections import Counter
from contextlib import suppress

from jobkeel.errors import Conflict
from jobkeel.stores.sql.database import Database, Session, chunks
from jobkeel.stores.sql.rows import TALLY

FEWEST_SAVED, MOST_SAVED = 50, 50_000  # rows, by one fold
ROWS_IN_ONE_DELETE = 10_000


class Folder:
    def __init__(self) -> None:
        self._kinds = 0  # as of this process's last look at all the rows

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
        for chunk in chunks([row[:2] for row in rows], ROWS_IN_ONE_DELETE):
            if database.delete_pairs(session, table, "serial, amount", chunk) != len(chunk):
                raise Conflict("another worker folded them")
        if sums:
            database.insert(session, table, TALLY, sums)
