"""Classes of each kind that an argument can be, and a view of all that a job can see of one."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from enum import Enum
from itertools import count
from threading import Lock
from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import msgspec
import pydantic
from pydantic import AliasPath, BaseModel, ConfigDict, Field, PrivateAttr

T = TypeVar("T")


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass(frozen=True)
class Email:
    to: str


@dataclass(frozen=True)
class Sms:
    to: str


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@dataclass(eq=False)
class Tree:
    at: datetime | None = None
    children: "list[Tree]" = field(default_factory=list)


class Slot(NamedTuple):
    start: datetime
    length: int = 1


class Window(TypedDict):
    start: datetime
    note: NotRequired[str]


class Opened(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    opened_at: datetime
    note: str = ""


class Closed(msgspec.Struct, tag=True, array_like=True):
    at: datetime


class Patch(BaseModel):
    name: str | None = None
    is_active: bool = True
    serial: int = Field(default_factory=count().__next__)


class OtherPatch(Patch):
    pass


class Price(BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def from_whole_units(cls, value):
        return value * 100


class Awkward(BaseModel):
    model_config = ConfigDict(extra="allow", use_enum_values=True)
    first: int = Field(validation_alias=AliasPath("numbers", 0))
    hidden: int = Field(0, exclude=True)
    colour: Colour = Colour.RED
    site: pydantic.HttpUrl | None = None
    count: int = None
    _seen: set[str] = PrivateAttr(default_factory=set)
    _lock: Any = PrivateAttr(default_factory=Lock)

    @pydantic.computed_field
    def double(self) -> int:
        return self.first * 2


class Wrapped(BaseModel, Generic[T]):
    item: T


class Patches(pydantic.RootModel[list[Patch]]):
    pass


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Owner(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


@pydantic.dataclasses.dataclass
class Link:
    url: pydantic.HttpUrl


def awkward():
    model = Awkward.model_validate(
        {"numbers": [4], "hidden": 5, "colour": "blue", "site": "https://a.example", "more": [1]}
    )
    model._seen.add("a")
    return model


def view(value):
    """Written apart from the codec's own comparison, so that the two do not share a mistake."""
    kind = type(value).__name__
    if isinstance(value, datetime):
        later = value + timedelta(days=180)
        return f"{value.isoformat()} {value.fold} {value.tzname()} {later.isoformat()}"
    if isinstance(value, time):
        return f"{value.isoformat()} {value.fold} {value.tzinfo}"
    if isinstance(value, BaseModel):
        private = dict(value.__pydantic_private__ or {}, _lock=None)
        fields = sorted(dict(value).items())
        return f"{kind}{view([fields, value.model_fields_set, private])}"
    if dataclasses.is_dataclass(value):
        return kind + view(vars(value))
    if isinstance(value, msgspec.Struct):
        return kind + view(msgspec.structs.asdict(value))
    if isinstance(value, Mapping):
        return kind + view([*value.items(), getattr(value, "default_factory", None)])
    if isinstance(value, set | frozenset):
        return f"{kind}({', '.join(sorted(map(view, value)))})"
    if isinstance(value, list | tuple | deque):
        return f"{kind}({', '.join(map(view, value))})"
    return repr(value)


def job_of(app, annotation, **options):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.job(echo, name="echo", **options)
