"""The order at a limit of 1, where workers meet later jobs before earlier ones."""

import random

import pytest

from jobkeel import Concurrency, Rate
from jobkeel.policy import lines
from tests.support import staging

ONE = Concurrency("one", 1)


def start_worker(bench, lease=1e9):
    staging.lease(bench.app, length=lease, names=["early", "late"])


def claim_from(bench, queue):
    [head] = [head for head in bench.worker.open_heads() if queue in head.lane]
    return bench.worker.claim(head.lane, 1)


def states_over(bench, seconds, handle):
    found = set()
    for _ in range(2 * seconds):
        bench.wait(0.5)
        found.add(bench.store.jobs([handle.id])[0].state)
    return found


@pytest.fixture
def pair(bench):
    """An early job that is still ready, and a late one that a worker took first and parked."""
    early = bench.job("early", limits=[ONE]).bind(1).enqueue(queue="low")
    late = bench.job("late", limits=[ONE]).bind(2).enqueue(queue="high")
    assert claim_from(bench, "high") == []
    return early, late


def test_the_late_job_is_not_invited_before_the_early_one_has_run(bench, pair):
    start_worker(bench)
    assert states_over(bench, 100, pair[1]) == {"waiting"}
    assert [bench.run(), bench.run()] == [[1], [2]]


def test_nor_while_the_early_one_waits_at_another_limit(bench):
    start_worker(bench)
    early = bench.job("early", limits=[ONE, Rate("rare", 1, per=200)])
    early.enqueue(0)
    assert bench.run() == [0]
    early.enqueue(1)
    assert bench.run() == []
    late = bench.job("late", limits=[ONE]).enqueue(2)
    assert bench.run() == []
    assert states_over(bench, 100, late) == {"waiting"}
    bench.wait(102)
    assert [bench.run(), bench.run()] == [[1], [2]]


def test_an_earlier_waiter_that_has_no_turn_is_not_held_up(bench):
    start_worker(bench)
    behind_a_rate = bench.job("paced", limits=[Rate("rate:{key}", 1), ONE])
    handle = behind_a_rate.bind(0).enqueue(queue="other")
    bench.job("early", limits=[ONE]).bind(1).enqueue(queue="low")
    bench.job("late", limits=[ONE]).bind(2).enqueue(queue="high")
    assert claim_from(bench, "high") == claim_from(bench, "other") == []
    assert "ready" in states_over(bench, 2, handle)


@pytest.mark.parametrize("change", ["pause", "cancel", "no worker"])
def test_it_is_invited_once_the_early_one_cannot_start(bench, pair, change):
    start_worker(bench, lease=60 if change == "no worker" else 1e9)
    assert states_over(bench, 59, pair[1]) == {"waiting"}
    if change == "pause":
        bench.app.pause(queue="low")
    elif change == "cancel":
        pair[0].cancel()
    assert "ready" in states_over(bench, int(lines.LONGEST_PROMISE) + 2, pair[1])


@pytest.mark.parametrize("seed", range(20))
def test_bulk_calls_keep_the_order_too(jobkeel_app, jobkeel_queue, seed):
    chance, calls = random.Random(seed), []

    @jobkeel_app.bulk(size=4, limits=[ONE])
    def many(numbers: list[int]) -> None:
        calls.append(numbers)

    @jobkeel_app.job(limits=[ONE])
    def single(number: int) -> None:
        calls.append([number])

    for number in range(24):
        job = single if chance.random() < seed % 2 / 5 else many
        job.bind(number).enqueue(priority=chance.choice([0, 0, seed % 3]))
    for _ in range(20):
        jobkeel_queue.drain()
        jobkeel_queue.advance(1)
    assert [number for call in calls for number in call] == list(range(24))
    assert len(calls) == 6 or seed % 6
