"""A stored schedule that producers keep saving again, which must lose and repeat no tick."""

import math
from contextlib import closing, suppress
from itertools import pairwise

from jobkeel.errors import StoreError
from jobkeel.policy.stored_schedules import STORED
from tests.chaos.terms import TICK
from tests.support.waiting import wait_until

NAME = JOB = "stored_tick"


def save(app, connect, random):
    """With no transaction, in one that commits, or with another timetable in one that does not."""
    work, way = app.registry[JOB].bind(), random.choice(["alone", "commit", "rollback"])
    if way == "alone":
        app.save_schedule(NAME, TICK, work, missed="all")
        return
    try:
        with closing(connect()) as connection:
            connection.cursor().execute("DELETE FROM orders WHERE unit = ''")  # it begins one
            interval = TICK if way == "commit" else 3600
            app.save_schedule(NAME, interval, work, missed="all", tx=connection)
            connection.commit() if way == "commit" else connection.rollback()
    except Exception as error:
        if not type(error).__module__.startswith(("sqlite3", "psycopg", "pymysql")):
            raise


def delete(app):
    """A dead producer's save may still be in the outbox, and must not bring it back."""

    def is_deleted():
        with suppress(StoreError):
            app.delete_schedule(NAME)
            return True

    wait_until(is_deleted, 60)


def violations(checker):
    ticks = sorted(job.tick for job in checker.by_name[JOB])
    if not ticks:
        yield "it never fired"
    for earlier, later in pairwise(ticks):
        if not math.isclose(later - earlier, TICK, abs_tol=0.001):
            yield f"the tick after {earlier} is {later}"
    if any(key.startswith(STORED) for key in checker.cells):
        yield "it is still there after its deletion"
