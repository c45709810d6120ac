"""Sorting many jobs into the few kinds that they are of."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import TypeVar

from jobkeel.model.records import Record

K = TypeVar("K", bound=Hashable)


def alike(jobs: Iterable[Record], kind_of: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups: dict[K, list[Record]] = defaultdict(list)
    # Neighbours are mostly alike, and `groupby` passes over them with no Python code.
    for kind, run in groupby(jobs, kind_of):
        groups[kind] += run
    return groups
