"""Records and changes made directly, to test a store with no policy above it."""

import itertools
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Raw
from msgspec.structs import replace

from jobkeel.model.changes import Cell, Changes
from jobkeel.model.lanes import SCHEDULED, ready_lane
from jobkeel.model.records import FINISHED, Record, State
from jobkeel.stores.urls import open_store
from tests.support.backends import STORES

every_store = pytest.mark.backends(*STORES, "pgbouncer")
_numbers = itertools.count()


@pytest.fixture
def store(backend):
    opened = another_store(backend)
    yield opened
    opened.close()


def another_store(backend, url=None):
    return open_store(url or backend.url, backend.prefix)


def job(id=None, state=State.READY, name="task", args=b"{}", **fields):
    made = Record(id or f"job-{next(_numbers):07}", name, Raw(args), token=1, **fields)
    return _placed(made, state)


def moved(stored, state, **fields):
    """The job after one change."""
    cleared = {"worker": None, "finished": None, "expires": None, "token": stored.token + 1}
    return _placed(replace(stored, **cleared | fields), state)


def _placed(record, state):
    record.state = state
    if state in FINISHED:
        record.lane, record.finished = "", record.finished or 100.0
    else:
        lanes = {State.SCHEDULED: SCHEDULED, State.WAITING: "w"}
        record.lane = lanes.get(state) or ready_lane(record)
    return record


LANE = job().lane


def cell(key, value=b"1", due=None):
    return Cell(key, random.getrandbits(62), value, due)


def add(store, *jobs):
    """Store the jobs, and return them as they are then read."""
    store.commit(Changes(added=list(jobs)))
    stored = {each.id: each for each in store.jobs([each.id for each in jobs])}
    return [stored[each.id] for each in jobs]


def finishing(jobs, state=State.SUCCEEDED, **fields):
    return Changes(replaced=[(each, moved(each, state, **fields)) for each in jobs])


def claim(store, count, worker="worker", lane=LANE):
    return store.claim(worker, {lane: count}, math.inf)


def ids(jobs):
    return [each.id for each in jobs]


def together(count, action):
    """Start `action(number)` in that many threads at one moment, and return the results."""
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return action(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))
