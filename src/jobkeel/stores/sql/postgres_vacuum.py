"""Vacuuming the busy tables. Autovacuum comes once a minute at best, and a queue cannot wait."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from jobkeel.stores.sql.database import Session

# Reads step over deleted rows. Many always call for a vacuum, and some do if it costs little.
MANY_DELETED, SOME_DELETED = 100_000, 2000
LARGE_FLEET = 64  # workers; one that has deleted less than its share of SOME_DELETED does not look
REST = 100  # between vacuums, as a multiple of the time that one takes
STATE = (
    "SELECT pg_stat_get_dead_tuples(id), pg_stat_get_vacuum_count(id), "
    "extract(epoch FROM clock_timestamp() - pg_stat_get_last_vacuum_time(id))::float8 "
    "FROM (SELECT ?::text::regclass AS id) AS wanted"
)


class Vacuum:
    """Of one table. Workers go by the server's statistics, so one vacuum serves all of them."""

    def __init__(self, table: str) -> None:
        self.deleted = 0  # by this process, since the last vacuum that it knows of
        self._table = table
        self._vacuums = 0
        self._took = 0.0

    def run_if_due(self, reading: Callable[[], AbstractContextManager[Session]]) -> None:
        if self.deleted <= min(MANY_DELETED, SOME_DELETED / LARGE_FLEET):
            return
        with reading() as session:
            ((dead, vacuums, seconds_since),) = session.query(STATE, (self._table,))
            if vacuums != self._vacuums:  # another worker has vacuumed
                self._vacuums, self.deleted = vacuums, 0
            has_rested = seconds_since is None or seconds_since > REST * self._took
            # The server's count lags by some seconds, and this process's own does not.
            has_some = max(dead, self.deleted) > SOME_DELETED
            if self.deleted > MANY_DELETED or (has_some and has_rested):
                began, self.deleted, self._vacuums = time.monotonic(), 0, vacuums + 1
                session.execute(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {self._table}")
                self._took = time.monotonic() - began
