"""What the workload, the faults and the checker agree on."""

import math
import sqlite3
from base64 import urlsafe_b64encode
from dataclasses import dataclass

LEASE = 3.0
SLOTS = 2
RATE, RATE_WINDOW = 16, 2.0
TICK = 0.5
ENOUGH = "enough"  # once this file exists, producers no longer fill up with plain jobs
SIDE = "side"  # a second connection, to an SQLite file
KEYS = urlsafe_b64encode(bytes(32)).decode()
STEPS, SIGNALS, CHILDREN, NAP = 4, 3, 3, 0.6  # of each job that saves steps


@dataclass
class Fault:
    kind: str
    began: float  # on the monotonic clock
    worker: int | None = None  # the process id of the one supervisor that it hit
    until: float = math.inf  # when its last effect must have passed
    is_outage: bool = False  # it cut all workers off the store


def connect_to_orders(url):
    """The application's own database, which may also be the store."""
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=10)
    if url.startswith("mysql"):
        from tests.support.backends import connect_mysql

        return connect_mysql(url)
    import psycopg

    return psycopg.connect(url)
