"""Finds rows of totals and subtotals, which would silently multiply every sum.

The search follows the rows and keeps a few guesses at which of them are totals. A guess ends when
its running sums outgrow every value of their columns, so plain data is left after a few rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain

from jobkeel.csv_import.column import Column
from jobkeel.csv_import.numbers import Numbers, parse_number
from jobkeel.csv_import.sums import Row, Sum, Sums, added, sums_of, weigh
from jobkeel.csv_import.table import FOOTER_ROWS, Table

MOST_COLUMNS = 24
MOST_GUESSES = 4
MOST_LEVELS = 4
# In rows. They bound the search in a file whose grand total, if any, shows no subtotals.
LONGEST_GROUP = 5000
LONGEST_GROUP_OUT_OF_RANGE = 100

# In the points of `sums.weigh`.
_HOPELESS, _POSSIBLE, _LIKELY, _STRIKING = -4, 1, 4, 8
# Tables are often sorted largest first, so a first row is the sum of the rest by chance more often.
_ABOVE_ITS_DATA = -2


@dataclass(frozen=True)
class Totals:
    positions: tuple[int, ...] = ()
    points: float = 0
    are_labelled: bool = True
    rows_after: int = 0
    """Rows that no total covers."""
    lacks_subtotals: bool = False
    """The grand total shows that there are subtotals, but they were not found."""

    @property
    def are_certain(self) -> bool:
        is_whole = not (self.rows_after or self.lacks_subtotals)
        return is_whole and self.are_labelled and self.points >= _LIKELY

    @property
    def are_plausible(self) -> bool:
        if not self.rows_after:
            return self.points >= _POSSIBLE
        if self.rows_after < FOOTER_ROWS:
            return self.points >= (_POSSIBLE if self.are_labelled else _LIKELY + 1)
        return self.points >= (_LIKELY if self.are_labelled else _STRIKING)


@dataclass
class _Guess:
    levels: list[Sums]
    """The rows since the last total, then the groups since the last total of groups, and so on."""
    positions: tuple[int, ...] = ()
    points: float = 0
    are_labelled: bool = True
    covered: int = 0
    last_data: Row | None = None

    def with_total(self, row: Row, seen: int) -> Iterator["_Guess"]:
        """The guesses that take the row for a total, at each level where it fits."""
        sums: Sums = {}
        for level, own in enumerate(self.levels[:MOST_LEVELS]):
            sums = added(sums, own) if sums else own
            has_rows = bool(own) or (level == 0 and seen - 1 > self.covered)
            if has_rows and (evidence := weigh(row, sums, self.last_data or row)):
                above, *higher = self.levels[level + 1 :] or [{}]
                yield _Guess(
                    [*[{}] * (level + 1), added(above, sums), *higher],
                    (*self.positions, row.position),
                    self.points + evidence.points,
                    self.are_labelled and evidence.is_labelled,
                    seen,
                    self.last_data,
                )


def find_totals(table: Table, columns: Sequence[Column]) -> Totals | None:
    """`columns` have been given all of the table's rows."""
    search = _Search(table, columns)
    return search.run() if search.numbers and table.rows > 1 else None


class _Search:
    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self._table = table
        readings = [(at, column.reading) for at, column in enumerate(columns)]
        chosen = [(at, *found) for at, found in readings if found and not _is_counter(found[1])]
        self._marks = {at: mark for at, mark, _ in chosen[-MOST_COLUMNS:]}
        self.numbers = {at: numbers for at, _, numbers in chosen[-MOST_COLUMNS:]}
        self._largest = {
            at: 1.01 * float(max(-numbers.least, numbers.greatest))
            for at, numbers in self.numbers.items()
        }
        self._has_both_signs = any(each.least < 0 < each.greatest for each in self.numbers.values())

    def run(self) -> Totals | None:
        table = self._table
        grand = _best(self._grand_totals(times=2))
        if grand and not table.is_held:
            return grand
        multiples = (
            one for times in range(3, MOST_LEVELS + 2) for one in self._grand_totals(times)
        )
        hint = _best(one for one in multiples if one.points >= _STRIKING)
        found = [grand, self._follow(table.each_row(), 0, is_patient=bool(hint))]
        if table.is_held:
            # Totals above their rows are totals below them in another order.
            last = table.rows - 1
            # In the last two, a grand total is at one end and its subtotals face the other.
            for order, fewest in (
                (range(last, -1, -1), 1),
                (chain(range(last - 1, -1, -1), [last]), 2),
                (chain(range(1, last + 1), [0]), 2),
            ):
                rows = ((position, table.held_row(position)) for position in order)
                other = self._follow(rows, _ABOVE_ITS_DATA, is_patient=bool(hint))
                if other and not other.rows_after and len(other.positions) >= fewest:
                    found.append(other)
        best = _best(filter(None, found))
        if hint and not (best and hint.positions[0] in best.positions):
            return replace(hint, lacks_subtotals=True)
        return best

    def _row(self, position: int, cells: list[str]) -> Row:
        parsed = ((at, parse_number(cells[at], mark)) for at, mark in self._marks.items())
        return Row(position, cells, {at: number for at, number in parsed if number})

    def _grand_totals(self, times: int) -> Iterator[Totals]:
        """Rows at either end whose columns add up to that many times their own numbers."""
        table = self._table
        tail = [self._row(*row) for row in table.last_rows]
        first, second = (self._row(*row) for row in table.first_rows)
        candidates = [(first, second, list[Row](), _ABOVE_ITS_DATA)]
        candidates += [(tail[at], tail[at - 1], tail[at + 1 :], 0) for at in range(1, len(tail))]
        for row, neighbour, footer, start in candidates:
            sums = {}
            for at, number in row.numbers.items():
                column = self.numbers[at]
                others = [each.numbers[at] for each in footer if at in each.numbers]
                rest = float(column.total - number - sum(others)) / (times - 1)
                terms = (column.count - 1 - len(others)) // (times - 1)
                is_extreme = abs(number) >= max(-column.least, column.greatest)
                # Zeros are among the terms here, so a short column is left to `_follow`.
                if terms > FOOTER_ROWS and (is_extreme or times == 2):
                    beside = abs(neighbour.numbers.get(at, Decimal(0)))
                    stands_out = is_extreme and abs(number) > 2 * beside
                    is_repeat = column.least == 0 and number == round(number) and abs(number) < 10
                    is_large = stands_out and not is_repeat
                    sums[at] = Sum(rest, abs(rest) if is_large else float("inf"), terms)
            if sums and (evidence := weigh(row, sums, neighbour)):
                points = start + evidence.points
                yield Totals((row.position,), points, evidence.is_labelled, len(footer))

    def _follow(
        self, rows: Iterable[tuple[int, list[str]]], start: int, *, is_patient: bool
    ) -> Totals | None:
        plain = _Guess([{}], points=start)
        guesses, best = [plain], None
        for seen, (position, cells) in enumerate(rows, start=1):
            row = self._row(position, cells)
            new = [each for guess in guesses for each in guess.with_total(row, seen)]
            sums = sums_of(row)
            for guess in guesses if sums else ():
                guess.levels[0], guess.last_data = added(guess.levels[0], sums), row
            if new:
                after = self._table.rows - seen
                found = [Totals(one.positions, one.points, one.are_labelled, after) for one in new]
                best = _best([best, *found] if best else found)
                # Among equals the newest comes first. The guess without totals always stays.
                ranked = sorted(new + guesses, key=lambda one: (one is not plain, -one.points))
                guesses = [one for one in ranked[:MOST_GUESSES] if one.points > start + _HOPELESS]
            guesses = [one for one in guesses if is_patient or self._is_open(one, seen)]
            if not guesses:
                break
        return best

    def _is_open(self, guess: _Guess, seen: int) -> bool:
        """Whether a later row can still be the total of the rows since the guess's last."""
        length, sums = seen - guess.covered, guess.levels[0]
        if self._has_both_signs and length < LONGEST_GROUP_OUT_OF_RANGE:
            return True
        return length < LONGEST_GROUP and any(
            at not in sums or abs(sums[at].value) <= largest
            for at, largest in self._largest.items()
        )


def _best(found: Iterable[Totals]) -> Totals | None:
    plausible = (totals for totals in found if totals.are_plausible)
    return max(plausible, key=lambda one: (one.points, len(one.positions)), default=None)


def _is_counter(numbers: Numbers) -> bool:
    """Row numbers and columns of one value hold no sums, and would keep the search going."""
    least, greatest, count = numbers.least, numbers.greatest, numbers.count
    counts_up = greatest - least + 1 == count and 2 * numbers.total == count * (least + greatest)
    return least == greatest == 0 or (count > 3 and (counts_up or least == greatest))
