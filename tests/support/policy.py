"""For tests of the policy, in which the test plays the worker."""

from functools import partial

from msgspec import json

from jobkeel import App
from jobkeel.definitions import options
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import retention, runs, timers
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.runtime.inline import InlineWorker


class ManualClock:
    """It moves only when a test sets `moment`."""

    def __init__(self, moment=1_800_000_000.0):
        self.moment = moment

    def now(self):
        return self.moment


class Bench:
    """An App in memory whose jobs never run: the test says how each run ends."""

    def __init__(self):
        self.app = App("sync://")
        self.connection = self.app.connection()
        self.connection.inline = None
        self.clock = self.connection.clock = ManualClock()
        self.store, self.transact = self.connection.store, self.connection.transact
        self.worker = InlineWorker(self.app, self.connection)

    def deploy(self):
        """Go on with code that has no jobs yet. Those of the old code can still be enqueued."""
        store, clock = self.store, self.clock
        self.__init__()
        self.store = self.connection.store = store
        self.clock = self.connection.clock = clock

    def job(self, name="job", **options):
        def work(n: int = 0, key: str = "") -> int: ...

        return self.app.job(work, name=name, **options)

    def claim(self, count=1000):
        """Start up to `count` ready jobs of each lane."""
        claimed = [
            job for head in self.worker.open_heads() for job in self.worker.claim(head.lane, count)
        ]
        for job in claimed:
            self.worker.started(job)
        return sorted(claimed, key=lambda record: record.serial)

    def end(self, job, ending="succeeded", **fields):
        def conclude(unit):
            record = unit.job(job.id)
            assert record.state == "running"
            retry = options.retry_policy(self.app.registry[record.name].options, options.Defaults())
            outcome = Outcome(Ending(ending), started=unit.now, **fields)
            runs.conclude(unit, record, outcome, retry)

        self.transact(conclude)
        self.worker.ended(job, Ending(ending))

    def run(self, ending="succeeded", **fields):
        """Start every ready job, end each in this way, and return their arguments `n`."""
        claimed = self.claim()
        for job in claimed:
            self.end(job, ending, **fields)
        return [json.decode(job.args).get("n") for job in claimed]

    def wait(self, seconds):
        """Let time pass, and do a worker's upkeep."""
        self.clock.moment += seconds
        self.transact(timers.admit_due)
        while due := self.store.due_cells(self.clock.now(), 1000, TIMED):
            self.transact(partial(timers.fire_timers, keys=[cell.key for cell in due]))
        self.transact(lambda unit: retention.prune(unit, self.store.expired(unit.now, 10**6)))

    def states(self, **filters):
        return [job.state for job in reversed(self.app.jobs(limit=None, **filters))]

    def is_empty(self):
        return not list(self.store.snapshot())
