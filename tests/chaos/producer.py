"""A producer. Around each atomic enqueue, a unit, it writes down what it meant and was told."""

import itertools
import os
import random
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from jobkeel.errors import StoreError
from tests.chaos import features, journal, stored_schedules, workload
from tests.chaos.features import KEEPS_WRITES
from tests.chaos.terms import ENOUGH, connect_to_orders
from tests.chaos.workload import app

ORDERS = os.environ["CHAOS_ORDERS"]


class Producer:
    def __init__(self, name, seed, rate, round_length):
        self._units = (f"{name}.{number}" for number in itertools.count())
        self._random = random.Random(f"{seed} {name}")
        self._cases = features.Cases(app, self._units, self._random)
        self._rate, self._round_length = rate, round_length
        self._offered = 0

    def run(self):
        began, parent, chance = time.monotonic(), os.getppid(), self._random.random
        enough = Path(os.environ["CHAOS_FOLDER"], ENOUGH)
        while os.getppid() == parent:
            round_ends = time.monotonic() + self._round_length
            kinds = [self.delayed, self.unique, self.chain, self.batch, self.order, self.order]
            kinds += [self.slow, self.waiting]
            kinds += [self.limited] * (chance() < 0.3) + [self.throttled] * (chance() < 0.08)
            kinds += [self.in_turn] * (chance() < 0.3) + [self.large] * (chance() < 0.3)
            kinds += [self.durable] * KEEPS_WRITES
            kinds += [self.schedule]
            kinds += [self.fair, self.costed] + [self.bulk] * KEEPS_WRITES
            kinds += [self._cases.next] * 2 * KEEPS_WRITES
            self._random.shuffle(kinds)
            for kind in kinds:
                with suppress(StoreError):  # it may or may not have been stored
                    kind()
            owed = int((time.monotonic() - began) * self._rate) - self._offered
            with suppress(StoreError):
                self.plain(1 if enough.exists() else min(max(owed, 1), 3000))
            time.sleep(max(0, round_ends - time.monotonic()))

    def _offer(self, kind, size, **facts):
        unit = next(self._units)
        self._offered += size
        journal.write("offer", unit=unit, kind=kind, size=size, **facts)
        return unit, [f"{unit}/{number}" for number in range(size)]

    def _many(self, kind, size, bind):
        unit, labels = self._offer(kind, size)
        app.enqueue_many(map(bind, labels))
        journal.write("accepted", unit=unit)

    def schedule(self):
        stored_schedules.save(app, lambda: connect_to_orders(ORDERS), self._random)

    def plain(self, size):
        self._many("plain", size, workload.plain.bind)

    def slow(self):
        seconds = self._random.uniform(0.05, 0.6)
        self._many("slow", 1, lambda label: workload.slow.bind(label, seconds))

    def waiting(self):
        seconds = self._random.uniform(0.1, 1.5)
        self._many("waiting", 2, lambda label: workload.waiting.bind(label, seconds))

    def limited(self):
        steps = self._random.randint(1, 4)
        self._many("limited", 4, lambda label: workload.limited.bind(label, steps))

    def in_turn(self):
        key = self._random.randrange(2)
        self._many("in_turn", 4, lambda label: workload.in_turn.bind(label, key))

    def large(self):
        self._many("large", 2, lambda label: workload.large.bind(label, "x" * 10_000))

    def throttled(self):
        self._many("throttled", 8, workload.throttled.bind)

    def durable(self):
        handle = self._random.choice(workload.DURABLE_JOBS).enqueue()
        journal.write("accepted", durable=handle.id)

    def fair(self):
        self._many("fair", 4, lambda label: workload.fair.bind(label, self._random.randrange(50)))

    def costed(self):
        tenant, cost = self._random.randrange(3), self._random.randint(1, 4)
        self._many("costed", 1, lambda label: workload.costed.bind(label, tenant, cost))

    def bulk(self):
        unit = next(self._units)
        items = [f"{unit}/{n}{'bad' * (self._random.random() < 0.05)}" for n in range(4)]
        app.enqueue_many(map(workload.bulk.bind, items))
        journal.write("accepted", bulk=unit, items=items)

    def delayed(self):
        """It has an id of its own, and is sent twice, as by a caller that heard no answer."""
        delay = self._random.uniform(0.1, 3)
        unit, (label,) = self._offer("delayed", 1, delay=delay)
        for _ in range(2):
            with suppress(StoreError):
                workload.plain.bind(label).enqueue(id=unit, delay=delay)
                journal.write("accepted", unit=unit)

    def unique(self):
        for key in (self._random.randrange(3),) * 2:
            unit, (label,) = self._offer("unique", 1)
            handle = workload.unique.enqueue(label, key)
            journal.write("duplicate" if handle.duplicate else "accepted", unit=unit, id=handle.id)

    def chain(self):
        unit, labels = self._offer("chain", 4)
        steps = [workload.step.bind(label) for label in labels]
        if self._random.random() < 0.2:
            steps[2] = workload.doomed.bind(labels[2])
        app.chain(*steps, catch=workload.callback.bind(unit, "catch")).enqueue()
        journal.write("accepted", unit=unit)

    def batch(self):
        unit, labels = self._offer("batch", self._random.randint(3, 40))
        members = [workload.plain.bind(label) for label in labels]
        members[0] = workload.waiting.bind(labels[0], 0.3)
        members[1] = self._random.choice([workload.flaky, workload.doomed]).bind(labels[1])
        then, catch, last = (workload.callback.bind(unit, o) for o in ("then", "catch", "finally"))
        app.batch(members, then=then, catch=catch, finally_=last).enqueue()
        journal.write("accepted", unit=unit)

    def order(self):
        """A row and a job in one transaction. The row is what tells whether it committed."""
        unit, (label,) = self._offer("order", 1)
        commits = self._random.random() < 0.6
        try:
            with closing(connect_to_orders(ORDERS)) as connection:
                connection.cursor().execute(f"INSERT INTO orders VALUES ('{unit}')")
                workload.plain.bind(label).enqueue(tx=connection)
                time.sleep(0.01)
                connection.commit() if commits else connection.rollback()
        except Exception as error:
            if not type(error).__module__.startswith(("sqlite3", "psycopg", "pymysql")):
                raise
        else:
            journal.write("accepted" if commits else "rolled back", unit=unit)


if __name__ == "__main__":
    Producer(sys.argv[1], sys.argv[2], *map(float, sys.argv[3:])).run()
