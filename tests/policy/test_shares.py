"""Several workers that keep permits between jobs, in a seeded order of events."""

import math
import os
import random
from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

import pytest
from msgspec import json

from jobkeel import Breaker, Concurrency, Rate, StoreUnavailable
from jobkeel.engine import permits
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import gates, leases, runs, shares, turns
from jobkeel.policy.retry import Retry
from jobkeel.policy.visits import Request
from jobkeel.policy.workers import WorkerRecord
from jobkeel.runtime.inline import InlineWorker

SEEDS = int(os.environ.get("JOBKEEL_TEST_EXAMPLES", "8"))
ONE, POOL, OTHER = Concurrency("one:{key}", 1), Concurrency("pool", 3), Concurrency("other", 2)
RATE, BREAKER = Rate("rate", 5, per=1), Breaker("breaker", 2, cooldown=1)
KINDS = {
    "one": [ONE],
    "pool": [POOL],
    "rate": [RATE],
    "one_pool": [ONE, POOL],
    "one_rate": [ONE, RATE],
    "two_pools": [POOL, OTHER],
    "rate_pool": [RATE, POOL],
    "guarded": [BREAKER, POOL],
}


class Worker(InlineWorker):
    """It does what the claimer does: it claims from lines too, and keeps spare permits."""

    slots, lease = 3, 30.0

    def __init__(self, bench, name, queues):
        super().__init__(bench.app, bench.connection)
        self.id, self.queues, self.bench = name, queues, bench
        self.permits, self.running = permits.Permits(bench.connection, self), []
        self.renew(1e9)

    def renew(self, lease):
        record = WorkerRecord(id=self.id, host="", pid=0, started=0)
        record.queues, record.names = self.queues, list(KINDS)
        self.bench.transact(partial(leases.renew, worker=record, lease=lease))

    def serves(self, lane):
        return any(queue in lane for queue in self.queues)

    def jobs_per_second(self, lane):
        return 20.0

    def look(self, choose):
        """Claim from one lane, and return the jobs that may start."""
        bench, free = self.bench, self.slots - len(self.running)
        lines = self.permits.open_lines(bench.clock.now())
        lanes = [head.lane for head in bench.store.ready_heads() if self.serves(head.lane)]
        if not free or not (lanes or lines):
            return []
        lane = choose(sorted([*lanes, *lines]))
        gate, count = lines.get(lane, (None, free + choose([0, 0, 5])))
        claimed = bench.store.claim(self.id, {lane: count}, math.inf)
        if gate and len(claimed) < count:
            self.permits.found_empty(gate, lane)
        requests = [Request(job, bench.app.registry[job.name].own_limits(job)) for job in claimed]
        started = [each.job for each in self.permits.visit(requests, free).granted]
        for job in started:
            self.permits.started(job, bench.clock.now())
        self.running += started
        return started

    def end(self, job, ending):
        def conclude(unit):
            runs.conclude(unit, unit.job(job.id), Outcome(ending), Retry(tries=1))

        self.running.remove(job)
        self.bench.transact(conclude)
        self.permits.ended(job, ending, self.bench.clock.now())

    def return_unknown_claims(self):
        known = {(job.id, job.claim) for job in self.running}
        self.bench.transact(partial(leases.disown, worker_id=self.id, known=known))


class Fleet:
    def __init__(self, bench, seed):
        self.bench, self.random = bench, random.Random(seed)
        self.jobs = [
            bench.job(name, limits=KINDS[name])
            for name in self.random.sample(list(KINDS), self.random.randint(1, 4))
        ]
        served = [["left", "right"], ["left"], ["right"]]
        self.workers = [Worker(bench, f"w{n}", queues) for n, queues in enumerate(served)]
        self.handles, self.rated, self.order = [], [], defaultdict(list)

    def enqueue(self):
        choose = self.random.choice
        for _ in range(choose([1, 1, 8])):
            call = choose(self.jobs).bind(len(self.handles), choose("ab"))
            self.handles.append(call.enqueue(queue=choose(["left", "right"])))

    def cancel(self):
        for handle in self.random.sample(self.handles[-10:], min(1, len(self.handles))):
            if handle.info().state in ("ready", "waiting"):
                handle.cancel()

    def look(self, worker):
        now = self.bench.clock.now()
        for job in worker.look(self.random.choice):
            arguments = json.decode(job.args)
            if RATE in KINDS[job.name]:
                self.rated.append(now)
            if ONE in KINDS[job.name]:
                self.order[arguments["key"]].append(arguments["n"])
        running = Counter(
            limit for each in self.workers for job in each.running for limit in job.limits
        )
        for limit in running:
            at_gate = sum(count for other, count in running.items() if other.gate == limit.gate)
            assert limit.kind != "concurrency" or at_gate <= limit.count
        assert sum(start > now - RATE.per for start in self.rated) <= RATE.limit
        assert all(numbers == sorted(numbers) for numbers in self.order.values())
        worker.permits.visit()
        worker.permits.visit()  # the first may leave borrowing to the next
        assert worker.permits.next_moment(now) > now, "the claimer would never sleep"

    def look_through_a_fault(self, worker):
        """Its next commit fails, before or after the store has applied it."""
        store, commit = self.bench.store, self.bench.store.commit

        def failing(changes):
            if self.random.random() < 0.5:
                commit(changes)
            raise StoreUnavailable("no reply")

        store.commit = failing
        try:
            self.look(worker)
        except StoreUnavailable:
            store.commit = commit
            worker.return_unknown_claims()
        finally:
            store.commit = commit

    def lose(self, worker):
        worker.renew(0)
        self.bench.transact(partial(leases.rescue, worker_id=worker.id))
        self.workers[self.workers.index(worker)] = Worker(
            self.bench, worker.id + "+", worker.queues
        )

    def step(self, *, is_calm):
        worker, chance = self.random.choice(self.workers), self.random.random()
        if chance < 0.4:
            self.look(worker)
        elif chance < 0.7:
            for job in worker.running[:1]:
                has_failed = not is_calm and self.random.random() < 0.3
                worker.end(job, Ending.FAILED if has_failed else Ending.SUCCEEDED)
        elif chance < 0.87 or is_calm:
            self.bench.wait(self.random.choice([0.01, 0.03, 0.2]))
        elif chance < 0.93:
            self.enqueue()
        elif chance < 0.95:
            self.cancel()
        elif chance < 0.99:
            self.look_through_a_fault(worker)
        else:
            self.lose(worker)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_limit_is_exceeded_and_no_job_or_permit_is_left_behind(bench, seed, monkeypatch):
    monkeypatch.setattr(permits, "time", SimpleNamespace(monotonic=bench.clock.now))
    fleet = Fleet(bench, seed)
    for _ in range(300):
        fleet.step(is_calm=False)
    deadline = bench.clock.now() + 10 + len(fleet.handles)
    while bench.app.jobs(state=["ready", "waiting", "running"], limit=1):
        assert bench.clock.now() < deadline, bench.app.counts()
        for _ in range(30):
            fleet.step(is_calm=True)
    for _ in range(4):
        bench.wait(2)
        for worker in fleet.workers:
            worker.permits.visit()
    assert all(worker.permits.is_idle for worker in fleet.workers)
    bench.wait(2 * gates.BREAKER_MEMORY)
    bench.wait(1)
    for prefix in (gates.GATE, gates.RECHECK, shares.SHARES, turns.TURN):
        assert not bench.store.scan_cells(prefix, 10)


def test_a_line_that_was_found_empty_is_left_alone_until_a_job_ends(bench):
    bench.app.enqueue_many(map(bench.job(limits=[OTHER]).bind, range(3)))
    worker = Worker(bench, "w", ["default"])

    def open_lines():
        return worker.permits.open_lines(bench.clock.now())

    first, second = worker.look(min)
    bench.app.cancel(bench.app.jobs(state="waiting")[0].id)
    worker.end(first, Ending.SUCCEEDED)
    assert open_lines() and worker.look(min) == []
    assert not open_lines()
    worker.end(second, Ending.SUCCEEDED)
    assert open_lines()
