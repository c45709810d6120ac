"""Sorting many jobs into the few kinds that they are of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import TypeVar

from jobkeel.model.records import Record

K = TypeVar("K", bound=Hashable)
ALL_FAILURES = "all"  # counted like a group of failures, and holds those of every group


def alike(jobs: Iterable[Record], kind_of: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups: dict[K, list[Record]] = defaultdict(list)
    # Neighbours are mostly alike, and `groupby` passes over them with no Python code.
    for kind, run in groupby(jobs, kind_of):
        groups[kind] += run
    return groups


def failure_tallies(entering: Iterable[Record], leaving: Iterable[Record]) -> dict[str, int]:
    """By how much each group of failures grows when these jobs are written and removed."""
    joined = [job.failure_group for job in entering if job.failure_group]
    left = [job.failure_group for job in leaving if job.failure_group]
    if not joined and not left:
        return {}
    tallies = Counter(joined)
    tallies.subtract(left)
    tallies[ALL_FAILURES] = len(joined) - len(left)
    return {group: amount for group, amount in tallies.items() if amount}
