"""Whether a series of samples levels off."""

from statistics import median
from typing import NamedTuple


class Tolerance(NamedTuple):
    """A rise is noise up to the larger of these."""

    share: float
    amount: float


# By the last word of a series' name
TOLERANCES = {
    "MB": Tolerance(0.03, 1.5),
    "files": Tolerance(0.05, 3),
    "threads": Tolerance(0.05, 2),
    "processes": Tolerance(0, 1),
    "jobs": Tolerance(0.15, 100),
    "cells": Tolerance(0.15, 30),
    "rows": Tolerance(0.15, 300),
    "KB": Tolerance(0.15, 300),
}


class Verdict(NamedTuple):
    name: str
    before: float
    after: float
    levels_off: bool


def judge(name, values):
    """Compare the last third with the middle one. In the first, caches fill and nothing expires."""
    third = len(values) // 3
    if third < 2:
        raise ValueError(f"{len(values)} samples are too few to judge")
    before, after = median(values[-2 * third : -third]), median(values[-third:])
    share, amount = TOLERANCES[name.split()[-1]]
    return Verdict(name, before, after, after - before <= max(share * before, amount))


def judge_all(samples):
    """Each sample maps names to values. A name that one lacks stands at zero there."""
    names = dict.fromkeys(name for sample in samples for name in sample)
    return [judge(name, [sample.get(name, 0) for sample in samples]) for name in names]
