"""Putting jobs into states through the real policy, with no worker."""

import socket
import sys

from msgspec import Raw

from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord
from jobkeel.policy import leases, runs
from jobkeel.policy.retry import Retry
from jobkeel.policy.workers import WorkerRecord

WORKER = "staged"


def start(app, handle, worker=WORKER):
    """Claim the job, which must be the first of its lane."""
    info = app.get(handle.id)
    store = app.connection(info.connection).store
    (claimed,) = store.claim(worker, {info.record.lane: 1}, float(sys.maxsize))
    assert claimed.id == handle.id
    return handle


def end(app, handle, ending=Ending.SUCCEEDED, **fields):
    """Run the job, unless it is running, to this outcome."""
    if app.get(handle.id).state != "running":
        start(app, handle)

    def decide(unit):
        outcome = Outcome(ending, unit.now, unit.now, **fields)
        runs.conclude(unit, unit.job(handle.id), outcome, Retry())

    app.connection(app.get(handle.id).connection).transact(decide)
    return handle


def succeed(app, handle, result=b"null"):
    return end(app, handle, result=Raw(result))


def fail(app, handle, message="boom", final=True):
    error = ErrorRecord("ValueError", message, f"Traceback:\nValueError: {message}\n")
    return end(app, handle, Ending.FAILED, error=error, final=final)


def lease(app, *, age=0.0, length=600.0, **fields):
    """Store the lease of a worker that has been up for an hour, renewed `age` seconds ago."""

    def decide(unit):
        unit.now -= age
        usual = {"id": WORKER, "host": socket.gethostname(), "pid": 1, "processes": 1, "slots": 1}
        usual |= {"started": unit.now - 3600, "polled": unit.now}
        usual["names"] = sorted(app.registry.by_name)
        leases.renew(unit, WorkerRecord(**usual | fields), length)

    app.connection().transact(decide)


class StillClock:
    def __init__(self, moment):
        self.moment = moment

    def now(self):
        return self.moment
