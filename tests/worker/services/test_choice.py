from collections import Counter
from types import SimpleNamespace

import pytest

from jobkeel.model.changes import Position
from jobkeel.model.lanes import PRIME_SUSPECT, parse_ready_lane, ready_lane
from jobkeel.model.records import NULL, Record
from jobkeel.worker.services.choice import (
    CLAIM_BYTES,
    LEAST_REACH,
    QueueOrder,
    choose,
    depth_for,
    next_reach,
)
from jobkeel.worker.shared.pool import LARGEST_CLAIM, Room

A, B, C = (ready_lane(Record("", "job", NULL, queue=queue)) for queue in "abc")
IDLE = Room(free=2, flowing=2, queued=0)


def positions(*lanes, rank=0):
    return [Position(rank, serial, lane) for serial, lane in enumerate(lanes)]


def served(quick, single=(), size=0):
    return {
        lane: SimpleNamespace(
            quick=lane in quick, size=size, isolation=PRIME_SUSPECT if lane in single else 0
        )
        for lane in (A, B, C)
    }


def read_to(depth):
    return dict.fromkeys((A, B, C), depth)


def queues(lanes):
    return "".join(parse_ready_lane(lane).queue for lane in lanes)


@pytest.mark.parametrize(
    ("room", "pace", "size"),
    [
        (Room(3, 3, 0), None, 3),
        (Room(0, 2, 0), None, 0),
        (Room(5000, 5000, 0), None, LARGEST_CLAIM),
        (Room(2, 2, 0), 0.0, LARGEST_CLAIM),
        (Room(2, 2, 0), 0.009, 13),
        (Room(0, 2, 5), 0.009, 6),
        (Room(0, 2, 6), 0.009, 0),
        (Room(0, 0, 0), 0.0, 0),
    ],
)
def test_a_claim_is_the_free_slots_and_for_quick_jobs_a_short_line(room, pace, size):
    assert room.claim_size(pace) == size


def test_without_named_queues_priority_comes_before_arrival():
    order = QueueOrder((), ())
    assert queues(order.merge(positions(B, A, B) + positions(C, rank=-1))) == "cbab"


def test_a_strict_order_comes_before_priority():
    order = QueueOrder(("b", "a"), ())
    assert queues(order.merge(positions(A, A, rank=-9) + positions(B, B))) == "bbaa"


def test_weights_give_exact_shares_evenly_spread():
    order = QueueOrder(("a", "b"), (3, 1))
    merged = queues(order.merge(positions(*[A, B] * 12)))
    assert [merged[start : start + 4].count("b") for start in range(0, 16, 4)] == [1] * 4
    assert merged[16:] == "b" * 8


@pytest.mark.parametrize("size", [1, 2, 7])
def test_weights_hold_across_claims_of_any_size(size):
    order, taken = QueueOrder(("a", "b", "c"), (4, 2, 1)), Counter()
    for _ in range(70 // size):
        merged = order.merge(positions(*[A, B, C] * 10))
        taken.update(queues(choose(merged, IDLE, size, read_to(10), served({A, B, C}))))
    assert taken == {"a": 40, "b": 20, "c": 10}


def test_a_slow_queue_keeps_its_turn_until_a_slot_is_free():
    order, heads = QueueOrder(("a", "b"), (3, 1)), positions(*[A, B] * 10)
    busy = Room(free=0, flowing=1, queued=0)
    claims = [
        queues(choose(order.merge(heads), busy, 9, read_to(10), served({A}))) for _ in range(3)
    ]
    assert claims[1:] == ["", ""]
    assert choose(order.merge(heads), Room(1, 1, 0), 9, read_to(10), served({A})) == [B]


@pytest.mark.parametrize(
    ("lanes", "room", "depth", "single", "chosen"),
    [
        ([A, A, A, A, A, A], IDLE, 9, set(), "aaaaa"),
        ([A, B, A, B, A], IDLE, 9, set(), "abab"),  # nothing may wait behind the last slot
        ([A, B, A, B], Room(1, 2, 0), 9, set(), "aba"),
        ([A, A, C, C], IDLE, 2, set(), "aa"),  # a third of `a` may come before `c`
        ([A, C, A], IDLE, 9, {C}, "ac"),
    ],
)
def test_a_claim_ends_where_the_next_job_could_be_wrong(lanes, room, depth, single, chosen):
    assert queues(choose(iter(lanes), room, 5, read_to(depth), served({A, C}, single))) == chosen


def test_a_claim_of_large_jobs_ends_at_its_bytes():
    large = served({A, B}, size=CLAIM_BYTES // 3 + 1)
    assert queues(choose(iter([A, B] * 5), IDLE, 9, read_to(9), large)) == "aba"


def test_a_look_into_many_lanes_stays_small():
    assert depth_for(1, 50) == 1
    assert depth_for(1000, 2) == 1000
    assert depth_for(1000, 50) == 60


def test_each_lane_ends_a_claim_at_its_own_depth():
    order = iter([A, A, A, C, C, A])
    assert queues(choose(order, IDLE, 9, {A: 9, C: 2}, served({A, C}))) == "aaacc"


def test_the_reach_shrinks_while_claims_end_early_and_grows_when_they_fill():
    reach = LARGEST_CLAIM
    for _ in range(20):
        reach = next_reach(reach, 1)
    assert reach == LEAST_REACH
    for _ in range(5):
        reach = next_reach(reach, reach)
    assert reach >= LARGEST_CLAIM
