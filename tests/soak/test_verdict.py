"""The proof that a soak can fail."""

import pytest

from jobkeel.model.changes import Cell
from jobkeel.model.records import NULL, Record
from tests.soak.measuring import contents
from tests.soak.verdict import judge, judge_all

HOUR = 3600


@pytest.mark.parametrize(
    ("name", "value_at", "levels_off"),
    [
        ("child MB", lambda n: 100 + min(n, 15), True),
        ("child MB", lambda n: 100 + n / 5, False),
        ("child MB", lambda n: 100 + max(0, n - 40), False),
        ("supervisor files", lambda n: 90 if n == 55 else 40, True),
        ("supervisor files", lambda n: 40 + n // 3, False),
        ("rows", lambda n: 4000 + 500 * (n % 4), True),
        ("rows", lambda n: 4000 + 500 * (n % 4) + 100 * n, False),
    ],
)
def test_warming_up_and_noise_level_off_and_a_leak_does_not(name, value_at, levels_off):
    assert judge(name, [value_at(n) for n in range(60)]).levels_off is levels_off


def test_a_kind_of_cell_that_appears_late_is_judged():
    samples = [{"jobs": 900} | ({"gate cells": 5 * n} if n > 35 else {}) for n in range(60)]
    assert [each.name for each in judge_all(samples) if not each.levels_off] == ["gate cells"]


def test_too_few_samples_give_no_verdict():
    with pytest.raises(ValueError, match="too few"):
        judge("jobs", [1, 2, 3])


def test_only_a_cell_that_a_timer_will_delete_counts_as_remembered():
    dues = {
        "batch:kept": 72 * HOUR,
        "callbacks:batch:kept": None,
        "once:kept": 24 * HOUR,
        "batch:no-timer": None,
        "steps:chain:gone:0": None,
        "once:too-long": 48 * HOUR,
        "once:overdue": -HOUR,
        "gate:other-kind": HOUR,
    }
    sample, remembered = contents([Cell(key, 1, b"1", due) for key, due in dues.items()], now=0)
    assert (remembered["workflows cells"], remembered["signal keys cells"]) == (2, 1)
    assert (sample["cells"], sample["once cells"]) == (5, 2)


def test_a_skipped_step_counts_as_remembered_only_while_its_chain_does():
    steps = [Record(each, "step", NULL, abandoned_by=f"chain:{each}") for each in ("kept", "gone")]
    sample, remembered = contents([*steps, Cell("chain:kept", 1, b"1", 72 * HOUR)], now=0)
    assert (sample["jobs"], remembered["skipped steps"]) == (1, 1)
