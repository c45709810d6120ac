"""Finding the first job of each rank without reading the jobs between them."""

import sys
from collections.abc import Callable, Sequence

from jobkeel.model.records import Record


def step_through_ranks(
    lanes: Sequence[str], ranks: int, first_above: Callable[[str, float], list[Record]]
) -> list[Record]:
    """`Store.rank_heads`, from a look for a lane's first job whose rank is above a given one."""
    heads: list[Record] = []
    for lane in lanes:
        rank = -sys.float_info.max
        for _ in range(ranks):
            if not (found := first_above(lane, rank)):
                break
            heads += found
            rank = found[0].rank
    return heads
