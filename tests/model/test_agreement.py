"""For generated annotations, values and wrappers, the queue agrees with a direct call."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Sequence
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Annotated, Any, NamedTuple, NewType, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
import pytz

from jobkeel import App, ConfigurationError, InvalidArguments
from tests.model import kinds
from tests.model.kinds import Box, Email, Patch, Sms, view

BERLIN = ZoneInfo("Europe/Berlin")
REPEATED = datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN)
LEAVES = {
    int: [0, -1, 10**30],
    float: [-0.0, 1.0, 1e-7],
    bool: [True, False],
    str: ["", "1", "red", "$type", "2027-01-01"],
    bytes: [b"", b"\xff"],
    Decimal: [Decimal("1.10"), Decimal("1E+3"), Decimal(1)],
    UUID: [UUID(int=1)],
    Path: [Path("red")],
    date: [date(2027, 1, 1)],
    time: [time(2, 30), time(2, 30, fold=1, tzinfo=BERLIN)],
    timedelta: [timedelta(days=-1, microseconds=1)],
    datetime: [
        REPEATED,
        REPEATED.replace(fold=1),
        REPEATED.replace(tzinfo=None),
        REPEATED.astimezone(UTC),
        REPEATED.astimezone(pytz.timezone("America/New_York")),
    ],
    kinds.Colour: list(kinds.Colour),
    Email: [Email("a")],
    Sms: [Sms("a")],
    Patch: [Patch(), Patch(name=None), Patch(name="a", is_active=False, serial=0)],
    kinds.Price: [kinds.Price(cents=1)],
    kinds.Cents: [kinds.Cents(1)],
    kinds.Awkward: [kinds.awkward()],
    kinds.Opened: [kinds.Opened(REPEATED)],
}
# These may be refused, as they do not fit or their annotation says too little.
DOUBTFUL = [
    (Any, REPEATED),
    (Any, [(1,)]),
    (Patch, kinds.OtherPatch()),
    (int, True),
    (date, REPEATED),
]


def a_class(random, inner, value):
    fields = [("item", inner)]
    makers = [
        lambda: make_dataclass("Holder", fields),
        lambda: msgspec.defstruct("Holder", fields, tag=random.random() < 0.5, rename="upper"),
        lambda: NamedTuple("Holder", fields),
        lambda: TypedDict("Holder", dict(fields)),
    ]
    kind = random.choice(makers)()
    return kind, kind(item=value)


def a_model(random, inner, value):
    field = random.choice([{}, {"alias": "it"}, {"serialization_alias": "it"}, {"exclude": True}])
    kind = pydantic.create_model(
        "Model",
        __config__={"arbitrary_types_allowed": True, "extra": random.choice(["allow", "forbid"])},
        item=(inner, pydantic.Field(**field)),
        note=(str, ""),
    )
    return kind, kind.model_construct(item=value, **random.choice([{}, {"note": ""}]))


def generate(random, depth, doubts):
    """An annotation and a value for it. Each doubtful part is added to `doubts`."""
    if depth == 0:
        if random.random() < 0.05:
            doubts.append(random.choice(DOUBTFUL))
            return doubts[-1]
        kind = random.choice(list(LEAVES))
        return kind, random.choice(LEAVES[kind])
    inner, value = generate(random, depth - 1, doubts)
    other, second = generate(random, random.randrange(depth), doubts)
    makers = [
        lambda: (list[inner], [value]),
        lambda: (Sequence[inner], random.choice([list, tuple])([value])),
        lambda: (tuple[inner, other], (value, second)),
        lambda: (dict[str, inner], {random.choice(LEAVES[str]): value}),
        lambda: (dict[int, inner | None], {2: value, 1: None}),
        lambda: (list[inner | other], [second, value]),
        lambda: (other | inner, value),
        lambda: (Annotated[inner, "a note"], value),
        lambda: (Box[NewType("New", inner)], Box(value)),
        lambda: a_class(random, inner, value),
        lambda: a_model(random, inner, value),
        lambda: a_model(random, inner, value),
    ]
    try:
        return random.choice(makers)()
    except pydantic.PydanticUserError:  # Pydantic does not take every annotation
        return inner, value


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def by_place_only(function):
    return functools.wraps(function)(lambda *args: function(*args))


def made_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return wrapper


def without_wraps(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


WRAPPERS = [
    passing_on,
    by_place_only,
    made_async,
    functools.partial,
    contextlib.contextmanager(lambda: (yield))(),
    without_wraps,
]


def queue_agrees(seed):
    """Return False if it was refused, which only a doubtful value or a wrapper can excuse."""
    random, doubts = Random(seed), []
    annotation, value = generate(random, random.randrange(4), doubts)

    def function(value):
        return {"seen": view(value), "value": value}

    report = TypedDict("Report", {"seen": str, "value": annotation})  # noqa: UP013
    function.__annotations__ = {"value": annotation, "return": report}
    wrappers = random.choices(WRAPPERS, k=random.randrange(3))
    for wrap in wrappers:
        function = wrap(function)
    direct = function(value)
    direct = asyncio.run(direct) if inspect.isawaitable(direct) else direct
    try:
        handle = App("sync://").job(function, name="job").enqueue(value)
    except InvalidArguments:
        assert doubts or without_wraps in wrappers, (seed, annotation, value)
        return False
    except ConfigurationError:
        assert wrappers, (seed, annotation)
        return False
    assert view(handle.result()) == view(direct), (seed, annotation, wrappers)
    return True


@pytest.mark.parametrize("first_seed", [0, 200])
def test_a_run_agrees_with_a_direct_call_or_is_refused(first_seed):
    agreed = sum(map(queue_agrees, range(first_seed, first_seed + 200)))
    assert agreed > 120
