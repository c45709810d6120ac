"""Features break in pairs. For a long run, set JOBKEEL_TEST_EXAMPLES and JOBKEEL_TEST_SEED."""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from jobkeel import App
from jobkeel.model.changes import Changes
from jobkeel.policy import groups
from jobkeel.policy.unit_of_work import UnitOfWork
from tests.support.backends import STORES

pytest.register_assert_rewrite("tests.conformance.machine")
from tests.conformance.machine import Machine, declare  # noqa: E402

LONG_RUN = int(os.environ.get("JOBKEEL_TEST_EXAMPLES", "0"))
SEED = int(os.environ.get("JOBKEEL_TEST_SEED", "1"))


def explore(app, examples):
    declare(app)
    chosen = settings(
        max_examples=examples,
        stateful_step_count=50,
        phases=[Phase.generate],  # shrinking takes minutes, and the steps are shown all the same
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Machine(app)), settings=chosen)


@pytest.mark.timeout(0 if LONG_RUN else 180)
@pytest.mark.backends(*STORES)
def test_every_store_agrees_with_the_reference(app):
    explore(app, LONG_RUN or 10)


@pytest.mark.timeout(0 if LONG_RUN else 180)
@pytest.mark.parametrize("wide", [0, groups.WIDE], ids=["wide batches", "narrow batches"])
def test_the_policy_agrees_with_the_reference(wide, monkeypatch):
    monkeypatch.setattr(groups, "WIDE", wide)
    explore(App("sync://"), LONG_RUN or 20)


@pytest.mark.parametrize(
    "rule", ["keys.free", "turns.give_up", "lines.invite_and_save", "chains._resume"]
)
def test_the_machine_notices_a_broken_rule(rule, monkeypatch):
    monkeypatch.setattr(f"jobkeel.policy.{rule}", lambda *_: None)
    with pytest.raises(AssertionError):
        explore(App("sync://"), 300)


def test_the_machine_finds_the_lost_debounced_job_if_reads_go_unchecked(monkeypatch):
    monkeypatch.setattr(UnitOfWork, "checks", lambda unit: Changes())
    with pytest.raises(AssertionError) as failure:
        explore(App("sync://"), 300)
    assert "enqueue_jobs" in [entry.name for entry in failure.traceback]
