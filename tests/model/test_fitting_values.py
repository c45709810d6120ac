"""Less common values that fit their annotations, and equal values in keys."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import AwareDatetime, FutureDatetime, JsonValue, NaiveDatetime, PastDatetime

from jobkeel import App, InvalidArguments
from jobkeel.definitions.limits import KeyMaker
from jobkeel.model.values.comparing import is_same
from tests.model.kinds import Box, Email, Wrapped, job_of
from tests.model.test_unknown_fields import model, signature

BERLIN = datetime(2999, 1, 5, 0, 30, tzinfo=ZoneInfo("Europe/Berlin"))
Odd = Enum("Odd", {"A": 0.19, "B": Decimal("0.10"), "C": (1, "a"), "D": None, "E": object()})
Meeting = model({"at": AwareDatetime, "odd": Odd, "more": JsonValue})


@dataclass(frozen=True)
class Point:
    x: int


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (AwareDatetime, BERLIN),
        (list[FutureDatetime | None], [BERLIN, None]),
        (PastDatetime, BERLIN.replace(year=2001)),
        (NaiveDatetime, BERLIN.replace(tzinfo=None, fold=1)),
        (Meeting, Meeting(at=BERLIN, odd=Odd.C, more={"a": [1]})),
        (JsonValue, {"a": [1, None, 1.5]}),
        (Wrapped[int], Wrapped(item=1)),
        (Wrapped[Email], Wrapped(item=Email("a"))),
        (Wrapped, Wrapped[int](item=1)),
        (list[Odd], list(Odd)),
        (dict[Odd, int], dict.fromkeys(Odd, 1)),
        (dict[tuple[int, datetime], int], {(1, BERLIN): 3}),
        (dict[tuple[str, ...] | str | None, int], {("a",): 1, "a": 2, None: 3}),
        (dict[Point, dict[frozenset[str], int]], {Point(1): {frozenset("ab"): 1}}),
        (dict[bool, int], {True: 1}),
        (Wrapped[dict[tuple[int, int], int]], Wrapped(item={(1, 2): 3})),
    ],
)
def test_it_arrives_unchanged(annotation, value):
    job = App("sync://").job(job_of(App("sync://"), annotation).function, name="j", unique=True)
    assert is_same(value, job.enqueue(value).result())


def test_what_would_change_is_refused():
    noted = Point(1)
    object.__setattr__(noted, "note", "urgent")
    for annotation, value, why in [
        (list[Point], [noted], "arrive as"),
        (Point, noted, "state in fields"),
        (AwareDatetime, BERLIN.replace(tzinfo=None), "timezone"),
        (JsonValue, (1, 2), "arrive as"),
        (Wrapped[int], Wrapped(item="1"), "'item' must be int"),
        (Odd, 0.19, "must be Odd"),
    ]:
        with pytest.raises(InvalidArguments, match=why):
            signature(annotation).encode({"value": value}, 1000)


def keys(annotation, value):
    made = signature(annotation)
    sources = ("{value}", "{value!r}", lambda value: (value, 1))
    makers = [made.canonical, *(KeyMaker(each, "j", made, secret=False) for each in sources)]
    return [make(made.as_they_arrive({"value": value})) for make in makers]


def test_equal_values_give_one_key():
    for annotation, one, equal, other in [
        (Decimal, Decimal("5.0"), Decimal("5.00"), Decimal(50)),
        (Decimal, Decimal("1E+2"), Decimal(100), Decimal(1)),
        (float, 0.0, -0.0, 0.5),
        (int | float, 1, 1.0, 1.5),
        (Any, {"a": [1]}, {"a": [1.0]}, {"a": [True]}),
        (Box[Decimal], Box(Decimal("5.0")), Box(Decimal(5)), Box(Decimal(6))),
        (datetime, BERLIN, BERLIN.astimezone(UTC), BERLIN.replace(tzinfo=UTC)),
        (list[datetime], [BERLIN], [BERLIN.astimezone(UTC)], [BERLIN.replace(tzinfo=None)]),
    ]:
        assert keys(annotation, one) == keys(annotation, equal)
        assert not set(keys(annotation, one)) & set(keys(annotation, other))


def test_a_format_gets_the_value_as_it_was_passed():
    for template, value, key in [("{value:%d}", BERLIN, "05"), ("{value:.2}", 1.0, "1.0")]:
        assert KeyMaker(template, "j", signature(Any), secret=False)({"value": value}) == key
