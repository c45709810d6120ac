"""Reads cells as exact numbers, with a given decimal mark."""

import re
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import pyarrow
from pyarrow import compute

from jobkeel.csv_import.cells import Cells, extremes
from jobkeel.csv_import.options import DecimalMark

DECIMAL_MARKS: tuple[DecimalMark, ...] = (".", ",")

_LONGEST = 100
_LARGEST_EXPONENT = 307
# Wide enough that no sum of numbers within the two bounds above is ever rounded.
_EXACT = Context(prec=1000)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_MINUS = "\\-\N{MINUS SIGN}\N{EN DASH}"
_SYMBOL = r"(?:R|US|CA?|AU?|NZ|HK|NT|MX)?\$|[€£¥￥₹₽₩₺₪₴₫฿₱₦元円원]|zł|Kč|руб\.?|грн\.?|лв\.?"  # noqa: RUF001
# These count only with a space beside the number: "EUR100" is more likely a code.
_ABBREVIATION = (
    r"kr\.?|Fr\.|Ft|lei|TL|Rp|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON"
    r"|RUB|UAH|TRY|BRL|MXN|ZAR|KRW|HKD|SGD"
)
# An accounting format pads the number with spaces, and shows zero as a dash beside the currency.
_GAP = f"[{_SPACES}]*+"
_BEFORE = rf"{_SYMBOL}|(?:{_ABBREVIATION})(?=[{_SPACES}])"
_AFTER = rf"{_SYMBOL}|(?<=[{_SPACES}])(?:{_ABBREVIATION})"
_DASH = f"[{_MINUS}\N{EM DASH}]"
_ACCOUNTING_ZERO = re.compile(rf"({_BEFORE}){_GAP}{_DASH}|{_DASH}{_GAP}({_AFTER})")


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    return re.compile(
        rf"""
        (?P<bracket>\()? (?:(?P<sign>[+{_MINUS}]){_GAP})?
        (?:(?P<before>{_BEFORE}){_GAP} (?:(?P<inner_sign>[{_MINUS}]){_GAP}|(?P<inner_bracket>\())?)?
        (?=[{mark}]?\d)
        (?P<whole>
            0 | (?!0)\d*
            | (?!0)\d{{1,3}} (?P<group>[{group}{_SPACES}{_APOSTROPHES}])
              (?:\d{{3}}(?P=group))* \d{{3}}
            | (?!0)\d\d? (?:[{group}]\d\d)+ ,\d{{3}} (?<=[{group}]\d{{3}})  # Indian: 12,34,567
        )
        (?:[{mark}](?:{_DASH}{{1,2}}|(?P<fraction>\d*)))?  # 12,- is a whole amount
        (?:[eE](?P<exponent>[+-]?\d{{1,3}}))? (?(inner_bracket)\))
        (?:{_GAP}(?:(?P<unit>[%‰])|(?P<after>{_AFTER})))?
        (?P<trailing_sign>[{_MINUS}])? (?(bracket)\))
        """,
        re.VERBOSE | re.ASCII,
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_NOT_DIGIT = re.compile(r"\D")
_FULL_WIDTH = {ord(character) + 0xFEE0: character for character in "0123456789+-."}
_SIGNS = ("bracket", "sign", "inner_sign", "inner_bracket", "trailing_sign")
_SHIFTS = {"%": 2, "‰": 3}


@dataclass(frozen=True)
class Numbers:
    count: int
    least: Decimal
    greatest: Decimal
    total: Decimal
    currencies: frozenset[str] = frozenset()

    def merge(self, other: "Numbers") -> "Numbers | None":
        currencies = self.currencies | other.currencies
        if len(currencies) > 1:
            return None
        return Numbers(
            self.count + other.count,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
            _EXACT.add(self.total, other.total),
            currencies,
        )

    def describe(self) -> dict[str, Any]:
        return {
            "min": to_json(self.least),
            "max": to_json(self.greatest),
            "sum": to_json(self.total),
            "mean": float(Fraction(self.total) / self.count),
        }


def parse_number(text: str, mark: DecimalMark) -> Decimal | None:
    amount = _parse_amount(text, mark)
    return amount[0] if amount else None


def _parse_amount(text: str, mark: DecimalMark) -> tuple[Decimal, str | None] | None:
    """The number and its currency."""
    if len(text) > _LONGEST:
        return None
    if not text.isascii():
        text = text.translate(_FULL_WIDTH)
    match = _GRAMMARS[mark].fullmatch(text)
    if match is None:
        zero = _ACCOUNTING_ZERO.fullmatch(text)
        return (Decimal(0), zero[1] or zero[2]) if zero else None
    signs = "".join(filter(None, match.group(*_SIGNS)))
    before, after = match.group("before", "after")
    if len(signs) > 1 or (before and after and before != after):
        return None
    whole = match["whole"] if match["whole"].isdigit() else _NOT_DIGIT.sub("", match["whole"])
    exponent = int(match["exponent"] or 0) - _SHIFTS.get(match["unit"], 0)
    sign = "" if signs in ("", "+") else "-"
    number = Decimal(f"{sign}{whole}.{match['fraction'] or ''}e{exponent}")
    return (number, before or after) if abs(number.adjusted()) <= _LARGEST_EXPONENT else None


def read_numbers(cells: Cells, mark: DecimalMark) -> Numbers | None:
    """None unless every cell is a number."""
    # A cast that fails is slow: Arrow builds an error for every cell.
    if parse_number(cells.first, mark) is None:
        return None
    return _read_plain(cells, mark) or _read_one_by_one(cells, mark)


def to_json(number: Decimal) -> int | float | str:
    """An int or a float where that keeps every digit, and otherwise the digits as a string."""
    if number == int(number) and -(2**63) <= number < 2**63:
        return int(number)
    if Decimal(repr(float(number))) == number:
        return float(number)
    return format(number.normalize(_EXACT), "f")


def _read_plain(cells: Cells, mark: DecimalMark) -> Numbers | None:
    """Let Arrow add up cells that have only digits, a minus and the mark."""
    longest = cells.longest_bytes
    if longest > 34 or not cells.are_digits_and("-" + mark):
        return None
    array = cells.array
    has_fraction = cells.contain(mark)
    if has_fraction and mark == ",":
        array = compute.replace_substring(array, ",", ".")
    # Arrow's sums wrap around silently. These types leave room for ten million cells.
    scale = longest - 1 if has_fraction else 0
    if not has_fraction and longest <= 11:
        kind = pyarrow.int64()
    elif longest + scale <= 31:
        kind = pyarrow.decimal128(38, scale)
    else:
        kind = pyarrow.decimal256(76, scale)
    try:
        numbers = array.cast(kind)
    except pyarrow.ArrowInvalid:
        return None
    if _has_leading_zero(cells):
        return None
    least, greatest = extremes(numbers)
    total = compute.sum(numbers).as_py()
    return Numbers(len(cells), Decimal(least), Decimal(greatest), Decimal(total))


def _has_leading_zero(cells: Cells) -> bool:
    for prefix in ("0", "-0") if cells.contain("-") else ("0",):
        suspects = cells.array.filter(compute.starts_with(cells.array, prefix))
        if suspects and compute.match_substring_regex(suspects, r"^-?0\d").true_count:
            return True
    return False


def _read_one_by_one(cells: Cells, mark: DecimalMark) -> Numbers | None:
    numbers, currencies = [], set()
    total = Decimal(0)
    for text in cells:
        amount = _parse_amount(text, mark)
        if amount is None:
            return None
        number, currency = amount
        numbers.append(number)
        total = _EXACT.add(total, number)
        if currency:
            currencies.add(currency)
    if len(currencies) > 1:
        return None
    return Numbers(len(numbers), min(numbers), max(numbers), total, frozenset(currencies))
