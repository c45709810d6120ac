"""What `==` overlooks arrives too, and equal arguments give one text."""

import os
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NewType
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy
import pydantic
import pytest
import pytz
from dateutil import tz

from jobkeel import App, InvalidArguments
from jobkeel.model.codec import Codec, Unstorable
from jobkeel.model.values.comparing import stable_text
from tests.model import kinds
from tests.model.kinds import Box, Colour, Email, Patch, Sms, Wrapped, job_of, view

BERLIN = ZoneInfo("Europe/Berlin")
SPRING = datetime(2027, 3, 24, 9, tzinfo=BERLIN)
PYTZ_SPRING = pytz.timezone("Europe/Berlin").localize(SPRING.replace(tzinfo=None))
KEPT = [
    *(
        (datetime, moment)
        for moment in (
            SPRING,
            PYTZ_SPRING,
            PYTZ_SPRING + timedelta(days=7),
            SPRING.replace(tzinfo=pytz.timezone("Europe/Berlin")),
            SPRING.replace(tzinfo=pytz.utc),
            SPRING.replace(tzinfo=tz.gettz("Europe/Berlin")),
            SPRING.replace(tzinfo=timezone(timedelta(hours=1), "CET")),
            SPRING.replace(tzinfo=None, fold=1),
            SPRING.replace(year=1850),
            datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN),
            datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=BERLIN),
        )
    ),
    (time, time(9, fold=1, tzinfo=BERLIN)),
    (Annotated[datetime, msgspec.Meta(tz=True)], SPRING),
    (NewType("Start", datetime), SPRING),
    (dict[datetime, set[datetime]], {SPRING: {SPRING}}),
    (Box[datetime], Box(SPRING)),
    (Wrapped[datetime], Wrapped[datetime](item=SPRING)),
    (kinds.Tree, kinds.Tree(children=[kinds.Tree(SPRING)])),
    (kinds.Slot, kinds.Slot(SPRING)),
    (kinds.Window, {"start": SPRING}),
    (list[kinds.Opened | kinds.Closed], [kinds.Opened(SPRING), kinds.Closed(SPRING)]),
    (Patch, Patch(name="New")),
    (Wrapped[list[Patch]], Wrapped[list[Patch]](item=[Patch(), Patch(name=None)])),
    (kinds.Patches, kinds.Patches([Patch(name="a")])),
    (kinds.Price, kinds.Price(cents=3)),
    (kinds.Cents, kinds.Cents(3)),
    (kinds.Awkward, kinds.awkward()),
    (kinds.Owner, kinds.Owner(pet=kinds.Dog())),
    (kinds.Link, kinds.Link("https://a.example")),
    (list[Email | Sms | None], [Sms("a"), Email("a"), None]),
    (Patch | kinds.OtherPatch, kinds.OtherPatch()),
    (Box[int] | Box[str], Box("a")),
    (dict[str, str] | Email, {"$type": "Email", "to": "a"}),
    (list[str | UUID | Path], ["a", Path("a"), UUID(int=1), str(UUID(int=1))]),
    (list[date | datetime], [SPRING, SPRING.date()]),
    (list[int] | set[int], {1}),
    (Literal[Colour.RED, 1], Colour.RED),
    (list[Sequence[int]], [(1, 2), [3], ()]),
    (Iterable[str], frozenset("a")),
    (Counter[str], Counter("aab")),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    (deque[int], deque([1])),
    (tuple[Decimal, float], (Decimal("1E+3"), -0.0)),
    (numpy.float32, numpy.float32(0.1)),
]


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=lambda each: type(each).__name__)
def test_all_that_a_job_can_see_arrives(annotation, value):
    handle = job_of(App("sync://"), annotation, unique=True).enqueue(value)
    assert view(handle.info().args["value"]) == view(handle.result()) == view(value)
    assert canonical(annotation, handle.result()) == canonical(annotation, value)


def test_numpys_numbers_arrive_as_pythons():
    sent = (numpy.float64(1.5), numpy.int64(2), numpy.bool_(True), {"a": numpy.float32(0.5)})
    arrived = job_of(App("sync://"), tuple[float, int, bool, Any]).enqueue(sent).result()
    assert repr(arrived) == "(1.5, 2, True, {'a': 0.5})"


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=3 < moment.month < 10)


@dataclass
class Noted:
    note: Any = field(compare=False)


@pytest.mark.parametrize(
    ("annotation", "value", "cure"),
    [
        (datetime, SPRING.replace(tzinfo=Summer()), "astimezone"),
        (list[Patch], [kinds.OtherPatch()], r"Annotate it as Patch \| OtherPatch"),
        (Wrapped[Patch], Wrapped[Patch](item=kinds.OtherPatch()), r"Patch \| OtherPatch"),
        (Wrapped[Any], Wrapped[Any](item=SPRING), "exact type"),
        (Noted, Noted((1, 2)), "exact type"),
        (defaultdict[str, int], defaultdict(lambda: 5), "would arrive"),
        (pydantic.SecretStr | int, pydantic.SecretStr("a"), "encrypt=True"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_cannot_be_kept_is_refused(annotation, value, cure):
    with pytest.raises(InvalidArguments, match=cure):
        job_of(App("sync://"), annotation).enqueue(value)


def test_a_secret_is_stored_only_where_it_is_encrypted():
    login = Wrapped[pydantic.SecretStr](item="hunter2")
    codec = Codec(type(login))
    assert codec.decode(codec.encode(login, 100, secret=True)).item.get_secret_value() == "hunter2"
    assert stable_text(login) != stable_text(type(login)(item="other"))
    with pytest.raises(Unstorable, match="encrypt=True"):
        codec.encode(login, 100)


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [
        (list[Email], [Email("a")], '[{"to":"a"}]'),
        (kinds.Slot, kinds.Slot(datetime(2027, 1, 1, tzinfo=UTC)), '["2027-01-01T00:00:00Z",1]'),
        (Wrapped[int] | None, Wrapped[int](item=1), '{"item":1}'),
        (Sequence[int], [1], "[1]"),
        (Email | Sms, Sms("a"), '{"$type":"Sms","to":"a"}'),
        (datetime, SPRING, '"2027-03-24T09:00:00+01:00[Europe/Berlin]"'),
        (kinds.Cat, kinds.Cat(), '{"kind":"cat","$unset":["kind"]}'),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_stored_text(annotation, value, text):
    assert Codec(annotation).encode(value, 100).decode() == text


def test_input_is_validated_whatever_it_says_of_itself():
    def from_json(annotation, value):
        return job_of(App("sync://"), annotation).signature.from_json({"value": value})["value"]

    assert from_json(kinds.Price, {"cents": 3, "$exact": True}).cents == 300
    assert from_json(kinds.Cents, {"amount": 3}).amount == 300
    assert from_json(Patch, {"name": "a"}).model_fields_set == {"name"}
    assert from_json(kinds.Cat | kinds.Dog, {"kind": "dog"}) == kinds.Dog()
    assert from_json(Email | Sms, {"$type": "Sms", "to": "a"}) == Sms("a")
    for annotation, value, why in [
        (Email | Sms, {"to": "a"}, "more than one of Email, Sms"),
        (Email | Sms, {"$type": "os.system"}, "must be one of Email, Sms"),
        (list[Patch], [{"nmae": "a"}], "unknown field 'value.nmae'"),
        (Colour, "green", "Invalid enum value"),
        (datetime, "2027-01-01T00:00:00[dateutil:../x]", "no time zone"),
    ]:
        with pytest.raises(InvalidArguments, match=why):
            from_json(annotation, value)


def canonical(annotation, value):
    return job_of(App("sync://"), annotation).signature.canonical({"value": value})


def test_equal_arguments_give_one_text_and_others_do_not():
    for annotation, one, other in [
        (dict[int, str], {1: "a", 2: "b"}, {2: "b", 1: "a"}),
        (Box[Decimal], Box(Decimal("10.50")), Box(Decimal("10.5"))),
        (Decimal, Decimal("1E+2"), Decimal("100.0")),
        (Box[Any], Box({"a": 1, "b": 2}), Box({"b": 2, "a": 1})),
    ]:
        assert canonical(annotation, one) == canonical(annotation, other)
    for annotation, one, other in [
        (Email | Sms, Email("a"), Sms("a")),
        (Patch, Patch(serial=1), Patch(serial=1, name=None)),
        (pydantic.SecretStr, pydantic.SecretStr("a"), pydantic.SecretStr("b")),
        (OrderedDict[str, int], OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
    ]:
        assert canonical(annotation, one) != canonical(annotation, other)


def test_the_text_of_plain_arguments_never_changes():
    value = (kinds.Opened(SPRING, "a"), {"b": {10, 9}, "a": set()}, Box([Email("a")]))
    assert canonical(tuple[kinds.Opened, dict[str, set[int]], Box[list[Email]]], value) == (
        '{"value":[{"type":"Opened","openedAt":"2027-03-24T08:00:00Z","note":"a"},'
        '{"a":[],"b":[9,10]},{"item":[{"to":"a"}]}]}'
    )
    for plain in (1, "a", 1.5, [1, "a"], {"a": 1}, Colour.RED, Email("a"), Patch()):
        assert stable_text(plain) == format(plain)


def unordered_texts():
    words = set("abcdefgh")
    nested = {frozenset({word, "z"}) for word in words}
    cases = [
        (Wrapped[set[str]], Wrapped[set[str]](item=words)),
        (Box[set[frozenset[str]]], Box(nested)),
        (set[Email | Sms | None], {None, *map(Email, words), *map(Sms, words)}),
        (dict[str, set[Colour]], {word: set(Colour) for word in words}),
    ]
    return [(canonical(annotation, value), stable_text(value)) for annotation, value in cases]


def test_the_hash_seed_changes_no_text():
    code = "from tests.model.test_meaning import *; print(unordered_texts())"
    root, environment = Path(__file__).parents[2], {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=root, env=environment)
    assert printed.decode().strip() == str(unordered_texts())
