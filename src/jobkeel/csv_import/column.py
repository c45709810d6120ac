"""The running statistics of one column.

A column is read in every way that all its cells so far allow: as numbers with either decimal
mark, as dates in any order, and as text. Only the end of the file tells which readings are left.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from jobkeel.csv_import.cells import Cells
from jobkeel.csv_import.dates import DATE_ORDERS, Dates, parse_date, read_dates, read_iso_dates
from jobkeel.csv_import.numbers import DECIMAL_MARKS, Numbers, read_numbers
from jobkeel.csv_import.options import CsvError, CsvOptions, DateOrder, DecimalMark


class _Summary(Protocol):
    def merge(self, other: Self) -> Self | None: ...


Way = TypeVar("Way")
Summary = TypeVar("Summary", bound=_Summary)


class Column:
    def __init__(self, name: str, options: CsvOptions) -> None:
        self.name = name
        self.filled = 0
        self._lengths: tuple[int, ...] = ()
        self._marks = (options.decimal_mark,) if options.decimal_mark else DECIMAL_MARKS
        self._orders = (options.date_order,) if options.date_order else DATE_ORDERS
        self._numbers: dict[DecimalMark, Numbers] = {}
        self._dates: dict[DateOrder, Dates] = {}
        self._number_example = self._date_example = ""

    @property
    def proven_mark(self) -> DecimalMark | None:
        return self._marks[0] if len(self._numbers) == 1 else None

    @property
    def reading(self) -> tuple[DecimalMark, Numbers] | None:
        """A way to read the column as numbers, if there is one."""
        return next(iter(self._numbers.items()), None)

    def add(self, cells: Cells) -> None:
        cells = cells.without_blanks()
        if not cells:
            return
        self.filled += len(cells)
        lengths = self._lengths + cells.length_range()
        self._lengths = min(lengths), max(lengths)
        if (self._marks or self._orders) and (values := cells.without_missing()):
            if self._marks:
                self._add_numbers(values)
            if self._orders:
                self._add_dates(values)

    def describe(self, rows: int, *, trust_point: bool) -> dict[str, Any]:
        """With trust_point, a column of nothing but values like 1.234 has decimal points."""
        if self._numbers:
            numbers = self._settled_numbers(trust_point)
            kind, count, details = "number", numbers.count, numbers.describe()
        elif self._dates:
            dates = self._settled_dates()
            kind, count, details = "date", dates.count, dates.describe()
        else:
            shortest, longest = self._lengths or (None, None)
            kind, count = "text", self.filled
            details = {"min_length": shortest, "max_length": longest}
        return {
            "name": self.name,
            "type": kind,
            "non_empty": count,
            "empty": rows - count,
        } | details

    def _add_numbers(self, values: Cells) -> None:
        if values.contain(".") or values.contain(","):
            self._numbers = _advance(
                self._numbers, self._marks, lambda mark: read_numbers(values, mark)
            )
            if len(self._numbers) > 1 and "," not in self._number_example:
                mark = "," if values.contain(",") else "."
                self._number_example = next(text for text in values if mark in text)
        else:
            whole_numbers = read_numbers(values, self._marks[0])
            self._numbers = _advance(self._numbers, self._marks, lambda _: whole_numbers)
        self._marks = tuple(self._numbers)

    def _add_dates(self, values: Cells) -> None:
        iso_dates = read_iso_dates(values)
        self._dates = _advance(
            self._dates, self._orders, lambda order: iso_dates or read_dates(values, order)
        )
        self._orders = tuple(self._dates)
        if len(set(self._dates.values())) > 1 and not self._date_example:
            self._date_example = next(filter(self._depends_on_order, values), "")

    def _depends_on_order(self, text: str) -> bool:
        return len({parse_date(text, order) for order in self._orders}) > 1

    def _settled_numbers(self, trust_point: bool) -> Numbers:
        example = self._number_example
        if len(self._numbers) == 1 or not example or (trust_point and "," not in example):
            return self._numbers[self._marks[0]]
        raise CsvError(
            f"Column {self.name!r} is ambiguous: in {example!r} the mark may set off decimals or "
            "thousands, and no row tells which. Set decimal_mark to '.' or ','."
        )

    def _settled_dates(self) -> Dates:
        if len(set(self._dates.values())) == 1:
            return self._dates[self._orders[0]]
        raise CsvError(
            f"Column {self.name!r} is ambiguous: no row tells the order of day, month and year "
            f"in {self._date_example!r}. Set date_order to {' or '.join(map(repr, self._orders))}."
        )


def _advance(
    so_far: dict[Way, Summary], ways: tuple[Way, ...], read: Callable[[Way], Summary | None]
) -> dict[Way, Summary]:
    """Add a block's cells to each reading, and drop the readings that it contradicts."""
    surviving = {}
    for way in ways:
        summary = read(way)
        if summary and way in so_far:
            summary = so_far[way].merge(summary)
        if summary:
            surviving[way] = summary
    return surviving
