"""Hints on MySQL, which cannot send any."""

import math
import time
from typing import NamedTuple

import pymysql

from jobkeel.stores.pool import discard
from jobkeel.stores.sql.mysql_errors import translate
from jobkeel.stores.sql.mysql_session import MysqlSession
from jobkeel.stores.sql.poller import Poller

# Seconds between a listener's looks: when the store is busy, when it is quiet, and at most.
PAUSES, LONGEST_PAUSE = (0.01, 0.05), 0.25
BLIND_PAUSES = (0.05, LONGEST_PAUSE)  # where the listeners cannot count each other
MOST_LISTENERS, COUNT_INTERVAL = 50, 2.0  # with this many, every pause is the longest
# Between hints that tell only of jobs that have gone: this many short pauses, or seconds at most.
GONE_PAUSES, LONGEST_GONE = 10, 0.5


class Sight(NamedTuple):
    """The serials of three rows, each None if there is no such row."""

    last_job: int | None
    last_tally: int | None  # it changes when a job ends
    first_ready: int | None

    def shows_new_work(self, before: "Sight") -> bool:
        is_added = (self.last_job or 0) > (before.last_job or 0)
        return is_added or self.first_ready not in (None, before.first_ready)


class PollingListener:
    """The more listeners a store has, the less often each one looks.

    Each holds a named lock for as long as it is connected, so that the others can count it.
    """

    def __init__(self, session: MysqlSession, look: str, prefix: str, url: str) -> None:
        """`look` is a query for a `Sight`."""
        self._session, self._sql, self._url = session, look, url
        self._told: Sight | None = None
        self._told_at = -math.inf
        # All of a server's databases share the names of locks.
        ((store,),) = session.query("SELECT CRC32(CONCAT(DATABASE(), '.', ?))", (prefix,))
        names = [f"'jobkeel listener {store} {number}'" for number in range(MOST_LISTENERS)]
        taking = f"DO CASE {' '.join(f'WHEN GET_LOCK({n}, 0) THEN 1' for n in names)} END"
        self._count = f"SELECT {' + '.join(f'(IS_USED_LOCK({n}) IS NOT NULL)' for n in names)}"
        can_count = session.with_named_locks(taking) is not None
        self._next_count = 0.0 if can_count else math.inf
        self._poller = Poller(self._look, PAUSES if can_count else BLIND_PAUSES)

    def _look(self) -> Sight | None:
        """Jobs end all the time, and a hint costs a worker several reads. So endings gather."""
        sight, now = Sight(*self._session.query(self._sql)[0]), time.monotonic()
        if self._told is not None and sight != self._told:
            interval = min(GONE_PAUSES * self._poller.pauses[0], LONGEST_GONE)
            if now < self._told_at + interval and not sight.shows_new_work(self._told):
                return None
            self._told_at = now
        self._told = sight
        return sight

    def wait(self, timeout: float) -> bool:
        try:
            if time.monotonic() >= self._next_count:
                self._next_count = time.monotonic() + COUNT_INTERVAL
                times = max(1, int(self._session.query(self._count)[0][0]) / 2)
                lively, quiet = (min(times * pause, LONGEST_PAUSE) for pause in PAUSES)
                self._poller.pauses = lively, quiet
            return self._poller.wait(timeout)
        except (pymysql.Error, OSError) as error:
            raise translate(error, self._url) from None

    def close(self) -> None:
        discard(self._session)
