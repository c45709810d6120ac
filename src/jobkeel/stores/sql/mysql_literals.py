"""Values as SQL, for jobkeel's own connections, whose character set and `sql_mode` it sets.

The driver quotes one value at a time, in several calls of Python each. Here a whole column is
quoted at once. A quote is doubled, so text stays text whatever the server makes of a backslash.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pymysql.converters import escape_item

from jobkeel.stores.sql.database import Row


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "''")


def _is_plain(text: str) -> bool:
    return "'" not in text and "\\" not in text


def literal(value: object) -> str:
    if isinstance(value, str):
        return f"'{_escaped(str.__str__(value))}'"  # a subclass may have its own `replace`
    if isinstance(value, bytes):
        try:
            return f"_binary'{_escaped(value.decode())}'"  # half as long as hexadecimal
        except UnicodeDecodeError:
            return f"X'{value.hex()}'"
    return str(escape_item(value, "utf8mb4"))


def _column(values: Sequence[Any]) -> tuple[str, Sequence[object]]:
    """A pattern for `%`, and for each value what goes into it."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return "%d", values
    if kinds == {str} and _is_plain("".join(values)):
        return "'%s'", values
    if kinds == {bytes}:
        with suppress(UnicodeDecodeError):
            texts = list(map(bytes.decode, values))
            return "_binary'%s'", texts if _is_plain("".join(texts)) else list(map(_escaped, texts))
    return "%s", list(map(literal, values))


def listed(values: Sequence[object]) -> str:
    """The values, with commas between them."""
    pattern, parts = _column(values)
    return ",".join([pattern] * len(parts)) % tuple(parts)


def row_list(rows: Sequence[Row]) -> str:
    """Each row in brackets, with commas between them."""
    if len(rows) == 1:
        return f"({','.join(map(literal, rows[0]))})"
    patterns, varying = [], []
    for values in zip(*rows, strict=True):
        if values[0] == values[-1] and values.count(values[0]) == len(values):
            patterns.append(literal(values[0]).replace("%", "%%"))
        else:
            pattern, parts = _column(values)
            patterns.append(pattern)
            varying.append(parts)
    filled = zip(*varying, strict=True) if varying else [()] * len(rows)
    return ",".join(map(f"({','.join(patterns)})".__mod__, filled))
