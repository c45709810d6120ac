"""Hints on MySQL, which cannot send any."""

import math
import time
from functools import partial

import pymysql

from jobkeel.stores.pool import discard
from jobkeel.stores.sql.mysql_errors import translate
from jobkeel.stores.sql.mysql_session import MysqlSession
from jobkeel.stores.sql.poller import Poller

# Seconds between a listener's looks: when the store is busy, when it is quiet, and at most.
PAUSES, LONGEST_PAUSE = (0.01, 0.05), 0.25
BLIND_PAUSES = (0.05, LONGEST_PAUSE)  # where the listeners cannot count each other
MOST_LISTENERS, COUNT_INTERVAL = 50, 2.0  # with this many, every pause is the longest


class PollingListener:
    """The more listeners a store has, the less often each one looks.

    Each holds a named lock for as long as it is connected, so that the others can count it.
    """

    def __init__(self, session: MysqlSession, look: str, prefix: str, url: str) -> None:
        self._session, self._url = session, url
        # All of a server's databases share the names of locks.
        ((store,),) = session.query("SELECT CRC32(CONCAT(DATABASE(), '.', ?))", (prefix,))
        names = [f"'jobkeel listener {store} {number}'" for number in range(MOST_LISTENERS)]
        taking = f"DO CASE {' '.join(f'WHEN GET_LOCK({n}, 0) THEN 1' for n in names)} END"
        self._count = f"SELECT {' + '.join(f'(IS_USED_LOCK({n}) IS NOT NULL)' for n in names)}"
        can_count = session.with_named_locks(taking) is not None
        self._next_count = 0.0 if can_count else math.inf
        self._poller = Poller(partial(session.query, look), PAUSES if can_count else BLIND_PAUSES)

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
