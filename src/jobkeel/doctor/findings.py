"""What a check has to say."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "trouble"]
MOST_ALIKE = 20


class Finding(Struct):
    check: str
    level: Level
    message: str
    connection: str | None = None


def abridged(alike: Iterable[Finding]) -> Iterator[Finding]:
    """The first findings of one check, and then one that counts the rest."""
    findings = iter(alike)
    yield from islice(findings, MOST_ALIKE)
    if rest := list(findings):
        yield Finding(rest[0].check, rest[0].level, f"And {len(rest):,} more like these.")
