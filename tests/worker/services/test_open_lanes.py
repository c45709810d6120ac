"""However unevenly jobs are spread over lanes, claims are large, and in the right order."""

import random
import time
from collections import Counter
from itertools import chain, islice
from types import SimpleNamespace

import pytest

from jobkeel import App
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.policy import fairness
from jobkeel.worker.services.choice import QueueOrder, choose
from jobkeel.worker.services.open_lanes import OpenLanes
from jobkeel.worker.shared.pool import Room
from jobkeel.worker.shared.worker_state import Served

JOBS, QUEUES, SIZE = 3000, 300, 1000
SPREADS = {
    "behind a busy one": lambda number, chance: max(0, number - (JOBS - QUEUES)),
    "among a busy one": lambda _, chance: chance.randrange(QUEUES) * (chance.random() < 0.1),
    "a few busy ones": lambda _, chance: int(QUEUES ** chance.random()),
    "even": lambda number, _: number % QUEUES,
}


@pytest.fixture
def app(tmp_path):
    app = App(f"sqlite:///{tmp_path}/jobs.db")
    yield app
    app.close()


def enqueue(app, names_and_queues):
    app.enqueue_many(app.call(name).with_options(queue=queue) for name, queue in names_and_queues)


def claimed_lanes(app, size, queues=(), weights=()):
    """The lane of each job of each claim, with one read of the lanes for all of them."""
    stats, connection = SimpleNamespace(mean_run_time=0.0), app.connection()
    worker = SimpleNamespace(
        served=lambda lane: Served(lane.queue, "pool", stats, "", is_fair=bool(lane.fair)),
        options=SimpleNamespace(weights=weights),
    )
    store, order = connection.store, QueueOrder(queues, weights)
    lanes = OpenLanes(
        SimpleNamespace(worker=worker, queues=queues, connection=connection, store=store)
    )
    lanes.read()
    while groups := lanes.heads.groups():
        ends, positions = lanes.positions(groups, size)
        chosen = choose(order.merge(positions), Room(2, 2, 0), size, ends, lanes.of(positions))
        claimed = store.claim("worker", Counter(chosen), time.time() + 60)
        assert len(claimed) == len(chosen)
        lanes.charge(claimed)
        lanes.heads.is_fresh = False
        yield [parse_ready_lane(lane) for lane in chosen]


def claims(app, size, queues=()):
    return ([lane.queue for lane in claim] for claim in claimed_lanes(app, size, queues))


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_claims_from_many_queues_are_large_and_in_order_of_arrival(app, spread):
    chance = random.Random(1)
    queues = [f"q{spread(number, chance)}" for number in range(JOBS)]
    enqueue(app, (("job", queue) for queue in queues))
    taken = list(claims(app, SIZE))
    assert len(taken[0]) >= SIZE // 2
    assert [*chain(*taken)] == queues


def test_a_busy_first_queue_fills_a_claim_beside_older_jobs_of_many_others(app):
    others = [f"q{number}" for number in range(100)]
    enqueue(app, [("job", queue) for queue in others * 6 + ["high"] * 2000])
    assert next(claims(app, SIZE, ["high", *others])) == ["high"] * SIZE


@pytest.mark.parametrize("size", [1, 32, 96])
def test_a_later_queue_waits_for_one_with_more_lanes_than_a_claim_reads(app, size):
    enqueue(app, [("job", "low")] * 100 + [(f"job{number}", "high") for number in range(150)])
    assert [*chain(*claims(app, size, ["high", "low"]))] == ["high"] * 150 + ["low"] * 100


@pytest.mark.parametrize("size", [1, 32])
def test_tenants_with_older_jobs_in_a_later_queue_are_served_in_the_first(app, size):
    work = app.job(lambda tenant: None, name="work", fair="{tenant}")
    for queue in ("low", "high"):
        app.enqueue_many(map(work.bind, range(40)), queue=queue)
    looks = islice(claims(app, size, ["high", "low"]), 200)
    assert [*chain(*looks)] == ["high"] * 40 + ["low"] * 40


@pytest.mark.parametrize("weights", [(), (1, 1)])
@pytest.mark.parametrize("size", [1, 8])
def test_in_each_queue_tenants_take_turns_and_plain_jobs_get_every_second_place(app, size, weights):
    work = app.job(lambda tenant: None, name="work", fair="{tenant}")
    for queue in ("low", "high"):
        calls = [work.bind("big")] * 20 + [work.bind("small")] * 10 + [app.call("plain")] * 30
        app.enqueue_many(calls, queue=queue)
    taken = [*chain(*claimed_lanes(app, size, ["high", "low"], weights))]
    for queue in ("low", "high"):
        firsts = Counter([lane.fair for lane in taken if lane.queue == queue][:40])
        assert abs(firsts.pop(None) - 20) <= 1
        assert len(firsts) == 2 and all(abs(count - 10) <= 1 for count in firsts.values())


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_lanes_drains_in_the_order_of_queues(app, seed, monkeypatch):
    chance, names = random.Random(seed), ["a", "b", "c"]
    monkeypatch.setattr(fairness, "random", chance)
    fair = [app.job(lambda t: None, name=f"fair{n}", fair="{t}") for n in range(3)]
    plain = [app.job(lambda t: None, name=f"plain{n}") for n in range(chance.choice([1, 50]))]
    tenants, fair_share = chance.choice([2, 40, 150]), chance.choice([0.1, 0.7, 1])
    queues = chance.choices(names, k=400)
    if seed % 2:  # the last queue has the oldest jobs
        queues.sort(reverse=True)
    app.enqueue_many(
        chance.choice(fair if chance.random() < fair_share else plain)
        .bind(chance.randrange(tenants))
        .with_options(
            queue=queue, priority=chance.choice([0, 0, 1]), fair_weight=chance.randint(1, 2)
        )
        for queue in queues
    )
    order = names if seed % 3 else ()
    looks = list(islice(claims(app, chance.choice([1, 8, 40]), order), 500))
    taken = [*chain(*looks)]
    assert (taken if order else sorted(taken)) == sorted(queues)
    assert looks.count([]) <= 10
