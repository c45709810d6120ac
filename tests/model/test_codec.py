"""A value arrives equal and with its annotated type, or the enqueue refuses it."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobkeel import App, ConfigurationError, InvalidArguments, JobFailed
from jobkeel.model.codec import Codec, Unstorable


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    HIGH = 3


@dataclass
class Line:
    price: Decimal
    tags: frozenset[str] = frozenset()


@dataclass
class Discounted(Line):
    rate: int = 0


class Point(NamedTuple):
    x: int
    y: int


class Options(TypedDict):
    day: date


class Order(pydantic.BaseModel):
    reference: UUID = pydantic.Field(alias="ref")
    lines: list[Line]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


ID = UUID("12345678-1234-5678-1234-567812345678")
REPEATED_HOUR = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
KEPT = [
    (UUID, ID),
    (Decimal, Decimal("1.10")),
    (datetime, datetime(2026, 6, 1, 12, 0, 0, 1, tzinfo=UTC)),
    (date, date(2026, 6, 1)),
    (time, time(3, 4)),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (bytes, b"\0\xff"),
    (tuple[int, str], (1, "a")),
    (set[int], {1, 2}),
    (dict[int, str], {1: "a"}),
    (int, 10**40),
    (float, 1e22),
    (str, "a\0b \U0001f600"),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (Path, Path("a/b")),
    (Point, Point(1, 2)),
    (Options, {"day": date(2026, 6, 1)}),
    (Literal["a"] | None, None),
    (list[Line], [Line(Decimal(1), frozenset("a"))]),
    (Order, Order(ref=ID, lines=[Line(Decimal("0.10"))])),
    (list[Order] | None, [Order(ref=ID, lines=[])]),
    (Any, {"a": [1, 2.0, None, True, -(10**30)]}),
]
REFUSED = [
    (int, "7", "must be int, got str"),
    (int, True, "must be int, got bool"),
    (int, 1.5, "must be int"),
    (int, 10**5000, "cannot be stored|must be int"),
    (str, ID, "would arrive as str"),
    (str, "\ud800", "lone surrogate"),
    (float, math.nan, "JSON cannot hold"),
    (float | None, math.inf, "JSON cannot hold"),
    (float, 2**53 + 1, "would arrive"),
    (list[float | None], [math.nan], "would arrive"),
    (date, REPEATED_HOUR, "must be date"),
    (Line, Discounted(Decimal(1), rate=5), "would arrive as Line"),
    (list[int], [1, "a"], r"at `\$\[1\]`"),
    (Login, Login(password="secret"), "would arrive"),
    (Order, {"ref": "x"}, "must be Order"),
    (dict[str, Any], {"when": date(2026, 6, 1)}, "would arrive"),
    (Annotated[int, msgspec.Meta(gt=0)], 0, "must be"),
    (Any, object(), "cannot be stored"),
    *((Any, value, "plain JSON") for value in (ID, (1,), {1: 2}, b"", Level.HIGH, [Decimal(1)])),
]


def echo_job(app, annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.job(echo, name="echo")


@pytest.mark.parametrize(("annotation", "value"), KEPT, ids=lambda each: type(each).__name__)
def test_a_value_keeps_its_type(annotation, value):
    handle = echo_job(App("sync://"), annotation).enqueue(value)
    for arrived in (handle.result(), handle.info().args["value"]):
        assert (arrived, type(arrived)) == (value, type(value))


@pytest.mark.parametrize(("annotation", "value", "why"), REFUSED, ids=lambda v: type(v).__name__)
def test_a_value_that_would_change_is_refused(annotation, value, why):
    app = App("sync://")
    with pytest.raises(InvalidArguments, match=f"^echo: argument 'value' .*({why})"):
        echo_job(app, annotation).enqueue(value)
    assert app.jobs() == []


def test_a_worker_agrees_with_the_test_mode(project):
    jobs = project.load("model/apps/echo")
    moment = datetime(2026, 6, 1, tzinfo=UTC)
    values = (ID, Decimal("1.10"), moment, b"\xff", (1, 2), {1: "a"}, 10**40, "a\0b", -0.0)
    with jobs.app.fake() as queue:
        faked = jobs.echo.enqueue(values)
        queue.drain()
    project.worker()
    assert jobs.echo.enqueue(values).result(30) == faked.result(0) == (values, repr(values))


def test_near_misses_arrive_with_the_annotated_type():
    assert repr(echo_job(App("sync://"), float).enqueue(1).result()) == "1.0"
    assert echo_job(App("sync://"), dict[str, int]).enqueue(OrderedDict(a=1)).result() == {"a": 1}
    arrived = echo_job(App("sync://"), datetime).enqueue(REPEATED_HOUR).result()
    assert arrived.timestamp() == REPEATED_HOUR.timestamp()


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_the_limits_of_size_and_depth():
    echo, circular = echo_job(App("sync://", max_size=1000), Any), []
    circular.append(circular)
    assert echo.enqueue(nested(100)).result() == nested(100)
    assert echo.enqueue("[" * 500).result() == "[" * 500
    for value in (nested(101), nested(100_000), circular):
        with pytest.raises(InvalidArguments, match="nested over 100 deep"):
            echo.enqueue(value)
    for size in (995, 2000):  # the call, and the argument alone
        with pytest.raises(InvalidArguments, match="over the limit of 1,000"):
            echo.enqueue("x" * size)
    with pytest.raises(InvalidArguments, match="1,048,576"):
        echo_job(App("sync://"), str).enqueue("x" * 2**20)


@pytest.mark.parametrize("result", [object(), "x" * 2**20, nested(101), (1,)], ids=type)
def test_an_unstorable_result_fails_with_no_rerun(result):
    job = App("sync://").job(lambda: result, name="job")
    with pytest.raises(JobFailed, match="InvalidResult: job: the result") as caught:
        job.enqueue()
    assert len(caught.value.info.attempts) == 1


@pytest.mark.parametrize(
    "annotation", ["Missing", "math.nothing", "1 +", Annotated[int, msgspec.Meta(tz=True)]]
)
def test_a_useless_annotation_is_named(annotation):
    with pytest.raises(ConfigurationError, match=r"^echo: .*annotation"):
        echo_job(App("sync://"), annotation).enqueue([1])


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.uuids(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(ANYTHING, st.sampled_from([Any, object, list, dict, list[Any], dict[str, Any]]))
def test_what_is_accepted_comes_back_the_same(value, annotation):
    codec = Codec(annotation)
    try:
        data = codec.encode(value, 2**20)
    except Unstorable:
        return
    assert repr(codec.decode(data)) == repr(value)
