"""Weighs the evidence that one row holds the sums of other rows.

Evidence is counted in points. A point is about one digit that would have to agree by chance.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from jobkeel.csv_import.header import is_value

# What a coincidence explains: any short table has a few digits that happen to add up.
_CHANCE = 2
_SET_APART = 3
# A word only adds to the arithmetic, where the numbers are too few and too round to tell.
_WORD = re.compile(
    r"\b(?:(?:sub|grand)?tota+l(?:s|e|es|t|i)?|totaux|(?:zwischen|gesamt|del)?summ[ae]|sum|suma"
    r"|som+[ae]?|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|razem|ogółem|celkem|spolu|összesen"
    r"|yhteensä|i alt|toplam|ukupno|jumlah|итого?|всего|разом|σύνολο|المجموع)\b"
    r"|[合小总總][计計]|[합소총]계|汇总|集計",
    re.IGNORECASE,
)


class Row(NamedTuple):
    position: int
    """Among the table's rows, from 0."""
    cells: list[str]
    numbers: dict[int, Decimal]
    """By column, without zeros."""


class Sum(NamedTuple):
    value: float = 0.0
    magnitude: float = 0.0
    """The sum without signs."""
    terms: int = 0

    def plus(self, other: "Sum") -> "Sum":
        return Sum(
            self.value + other.value, self.magnitude + other.magnitude, self.terms + other.terms
        )


Sums = dict[int, Sum]


@dataclass(frozen=True)
class Evidence:
    points: float
    is_labelled: bool
    """The row also looks unlike the data, by a word or by its empty cells."""


def sums_of(row: Row) -> Sums:
    return {at: Sum(float(number), abs(float(number)), 1) for at, number in row.numbers.items()}


def added(first: Sums, second: Sums) -> Sums:
    return first | {at: first[at].plus(one) if at in first else one for at, one in second.items()}


def weigh(row: Row, sums: Sums, neighbour: Row) -> Evidence | None:
    """None unless a number of the row is its column's sum. `neighbour` is a row of the data."""
    if not row.numbers:
        # A total of zero has no digits to agree in, so only a word can tell it.
        is_zero = all(abs(one.value) <= one.magnitude * 1e-11 for one in sums.values())
        is_total = is_zero and _has_word(row.cells) and any(map(is_value, row.cells[1:]))
        return Evidence(1 if sums else 0, is_labelled=True) if is_total else None
    agreeing = [at for at in row.numbers if at in sums and _agrees(row.numbers[at], sums[at])]
    if not agreeing:
        return None
    points = sum(_points(row.numbers[at], sums[at], neighbour.numbers.get(at)) for at in agreeing)
    # The others may be averages or rates, so they only count against it.
    points -= len(row.numbers) - len(agreeing) + _CHANCE
    if _has_word(row.cells) and not _has_word(neighbour.cells):
        return Evidence(points + _SET_APART, is_labelled=True)
    shape = _shape(row.cells[: agreeing[0]], neighbour.cells)
    if all(sums[at].terms == 1 for at in agreeing):
        # It may be the total of a group of one, but a repeated value proves nothing.
        return Evidence(min(0, points + _CHANCE * bool(shape)), bool(shape))
    return Evidence(points + shape, bool(shape))


def _agrees(number: Decimal, total: Sum) -> bool:
    """Not equality: a spreadsheet adds up the cells before it rounds them for display."""
    value = float(number)
    error = abs(value - total.value)
    if not error <= abs(value) / 200:
        return False
    last_place = 10.0 ** int(number.as_tuple().exponent)
    return _is_exact(value, total) or error <= last_place * math.sqrt(total.terms)


def _is_exact(value: float, total: Sum) -> bool:
    return math.isclose(value, total.value, rel_tol=1e-11)


def _points(number: Decimal, total: Sum, neighbour: Decimal | None) -> float:
    # Series such as 8, 16, 32 and 25, 50, 75 add up by their nature.
    is_series = neighbour is not None and (
        number == 2 * neighbour or (total.terms == 2 and 2 * number == 3 * neighbour)
    )
    if total.terms == 1 or (is_series and total.terms != 3):
        return 0
    digits: float = len(number.normalize().as_tuple().digits)
    if not _is_exact(float(number), total):
        digits -= 1 + math.log10(total.terms) / 2
    if 2 * abs(total.value) > total.magnitude:
        # Data is seldom as large as several other rows together.
        return digits + 2 * min(total.terms - 2, 2)
    # Terms that cancel each other keep the sum among the data, where any row may meet it.
    return max(0, digits - 0.5)


def _has_word(cells: Sequence[str]) -> bool:
    return any(len(cell) <= 80 and _WORD.search(cell) for cell in cells)


def _shape(labels: Sequence[str], data: Sequence[str]) -> int:
    """Points for how the cells before a row's first sum differ from those of the data."""
    pairs = [(label, cell) for label, cell in zip(labels, data, strict=False) if cell]
    if pairs and not any(label for label, _ in pairs):
        return _SET_APART
    if pairs and is_value(pairs[0][1]) and not is_value(pairs[0][0]):
        return _SET_APART
    return int(any(not label for label, _ in pairs))
