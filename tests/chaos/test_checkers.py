"""Each rule for bulk, costed and fair jobs, and for the cases, is fed a history that breaks it."""

import time

import pytest
from msgspec import Raw, json

from jobkeel.model.changes import Cell
from jobkeel.model.records import Attempt, Ending, Record, State
from tests.chaos.checker import Checker
from tests.chaos.features import PERSONAL, SECRET
from tests.chaos.features_checker import MANY_CASES, FeatureChecker
from tests.chaos.tenants import CALL_SIZE, TOKENS, WINDOW
from tests.chaos.tenants_checker import BulkChecker, overfull_windows


def job(name, id="j", outcomes=("succeeded",), result=None, context="c", **args):
    now = time.time()
    runs = [Attempt(n, Ending(each), "host-7-x", now, now) for n, each in enumerate(outcomes, 1)]
    record = Record(id, name, Raw(json.encode(args)), attempts=tuple(runs), runs=len(runs))
    record.state, record.result = State(outcomes[-1]), Raw(json.encode(result))
    record.context = Raw(json.encode({"case": context}))
    return record


def call(*items):
    return {"event": "call", "bulk": "k", "items": list(items)}


GOOD, BAD = job("bulk", result="a k", items="a"), job("bulk", "b", ["failed"], items="bad")


def test_a_sound_bulk_call_passes():
    notes = [call("a", "bad"), call("bad") | {"bulk": "half"}]
    assert BulkChecker([GOOD, BAD], notes).violations() == []


@pytest.mark.parametrize(
    ("jobs", "notes", "finding"),
    [
        ([GOOD], [call("a", "a")], "the call k had"),
        ([GOOD], [call("a", *map(str, range(CALL_SIZE)))], "the call k had"),
        ([], [{"event": "accepted", "bulk": "u", "items": ["a"]}], "is gone"),
        ([job("bulk", result="b k", items="a")], [call("a")], "has the result of b"),
        ([job("bulk", outcomes=["failed", "succeeded"], items="a")], [call("a")], "after the runs"),
        ([GOOD, BAD], [call("a", "bad")], "never ran alone"),
    ],
)
def test_a_wrong_bulk_call_is_found(jobs, notes, finding):
    assert any(finding in each for each in BulkChecker(jobs, notes).violations())


def started(id, at):
    return {"event": "start", "time": at, "id": id, "attempt": 1, "worker": 7}


@pytest.mark.parametrize(("gap", "cost", "found"), [(0.1, 1, 0), (0.1, 2, 1), (WINDOW, 2, 0)])
def test_only_a_window_that_costs_too_much_is_found(gap, cost, found):
    jobs = [job("costed", "a", cost=TOKENS - 1), job("costed", "b", cost=cost)]
    checker = Checker(jobs, [started("a", 5), started("b", 5 + gap)], [], set())
    assert len(list(overfull_windows(checker))) == found


@pytest.mark.parametrize(
    ("jobs", "runs", "rules"),
    [
        ([job("fair", result="v", label="u/0")], 1, set()),
        ([], 0, {"stored"}),
        ([job("fair", result="v", label="u/0")], 2, {"history"}),
        ([job("fair", result="another's", label="u/0")], 1, {"ended"}),
    ],
)
def test_a_fair_job_that_is_lost_doubled_or_mixed_up_is_found(jobs, runs, rules):
    unit = {"time": 0, "unit": "u", "kind": "fair", "size": 1}
    run = [started("j", 1), started("j", 2) | {"event": "end", "value": "v"}]
    notes = [unit | {"event": "offer"}, unit | {"event": "accepted"}, *run * runs]
    found = {each.partition(":")[0] for each in Checker(jobs, notes, [], set()).violations()}
    assert found - {"schedule", "stored schedule"} == rules


def ran(at, attempt=1, context="c", **facts):
    return {"event": "ran", "time": at, "job": "j", "attempt": attempt, "context": context, **facts}


def feature(name, *outcomes, **args):
    return job(f"feature.{name}", outcomes=outcomes or ["succeeded"], **args)


CALLS = [{"event": "called", "began": at, "time": at} for at in (1, 1.01)]
SIMPLE, TRIPPED = feature("simple"), feature("tripping", "failed", "failed", "succeeded")


@pytest.mark.parametrize(
    ("kind", "items", "notes", "finding"),
    [
        ("revive", [SIMPLE], [ran(2, context="other")], "ran with that of other"),
        ("revive", [feature("simple", context=None)], [], "carries no case"),
        ("revive", [], [], "is gone"),
        ("revive", [feature("simple", "cancelled")], [], "has ['cancelled']"),
        ("debounce", [feature("debounced", revision=0)], CALLS, "lost its last call"),
        ("debounce", [feature("debounced", revision=0)], CALLS, "though the next came in time"),
        ("debounce", [feature("debounced", revision=1)], [*CALLS, ran(1.1, revision=1)], "waiting"),
        ("breaker", [TRIPPED], [ran(2, 2), ran(2.1, 3)], "ran again 0.10 s after"),
        ("encrypt", [feature("sealed", secret=SECRET)], [], "has a secret in clear"),
        ("encrypt", [feature("sealed", "failed")], [], "has []"),  # its hook was never queued
        ("cancel", [feature("lasting")], [], "started after its cancel"),
        ("cancel", [feature("lasting", "lost", "cancelled")], [], "ran again after its cancel"),
        ("pause", [SIMPLE], [ran(1.5)], "0.50 s into the pause"),
        ("end", [feature("ending")], [], "was to skip, but is succeeded"),
        ("grow", [SIMPLE], [ran(2, total=3)], "added up to {3}"),
        ("route", [SIMPLE], [ran(2, connection="default")], "ran on {'default'}"),
        ("revive", [SIMPLE], [{"event": "heard", "job": "j"}] * 2, "heard too often"),
        ("revive", [feature("simple", "failed")], [{"event": "heard", "job": "j"}], "heard too"),
        ("erase", [Cell("key:x", 1, f"{PERSONAL}c/0".encode())], [], "is still in the store"),
    ],
)
def test_a_wrong_case_is_found(kind, items, notes, finding):
    offer = {"event": "offer", "time": 1, "kind": kind}
    answer = {"event": "accepted", "time": 1, "fails": True, "way": "skip", "connection": "side"}
    checker = FeatureChecker(items, [each | {"case": "c"} for each in (offer, answer, *notes)], [])
    assert any(finding in each for each in checker.violations()), checker.violations()


@pytest.mark.parametrize(
    ("deliveries", "found"),
    [("a+ b- c+", 0), ("a+ b- a+", 0), ("a+ b+", 1), ("a- b+", 1), ("a+ b- c-", 1)],
)
def test_only_an_alert_out_of_turn_is_found(deliveries, found):
    notes = [
        {"event": "alert", "alert": id, "subject": "s", "recovered": sign == "-"}
        for id, sign in deliveries.split()
    ]
    assert len(FeatureChecker([], notes, []).violations()) == found


def test_a_long_run_with_no_listener_call_and_no_alert_is_found():
    notes = [{"event": "offer", "case": n, "kind": "end"} for n in range(MANY_CASES)]
    found = FeatureChecker([], notes, []).violations()
    assert [each.partition(":")[0] for each in found] == ["listener", "alert"]
