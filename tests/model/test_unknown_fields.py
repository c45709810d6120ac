"""What a newer release stored waits for a worker that knows all of it."""

from dataclasses import make_dataclass
from datetime import UTC, datetime
from enum import Enum
from typing import Literal, NamedTuple, TypedDict

import pydantic
import pytest
from msgspec import defstruct

from jobkeel import App
from jobkeel.model.signature import Signature, UnknownFields
from tests.model.kinds import Box, Email, Sms, Wrapped, job_of

OLD, NEW = {"order": int}, {"order": int, "dry_run": bool}
NOW = datetime(2027, 1, 1, tzinfo=UTC)


def model(fields, **config):
    declared = {name: (kind, ...) for name, kind in fields.items()}
    return pydantic.create_model("Refund", __config__=config, **declared)


MAKERS = {
    "dataclass": lambda fields: make_dataclass("Refund", fields.items()),
    "Struct": lambda fields: defstruct("Refund", fields.items()),
    "strict Struct": lambda fields: defstruct("Refund", fields.items(), forbid_unknown_fields=True),
    "TypedDict": lambda fields: TypedDict("Refund", fields),
    "model": model,
    "strict model": lambda fields: model(fields, extra="forbid"),
}
PLACES = [
    (lambda kind: kind, lambda value: value, "value.dry_run"),
    (lambda kind: dict[str, list[kind | None]], lambda v: {"a": [None, v]}, "value.dry_run"),
    (lambda kind: tuple[datetime, Box[kind]], lambda v: (NOW, Box(v)), "value.item.dry_run"),
    (lambda kind: Email | kind, lambda value: value, "value.dry_run"),
]


def signature(annotation, secret=False):
    return Signature("echo", job_of(App("sync://"), annotation).function, secret=secret)


def assert_waits(old, new, value, path):
    older, newer = signature(old), signature(new)
    data = newer.encode({"value": value}, 1000)
    with pytest.raises(UnknownFields) as caught:
        older.decode(data)
    assert caught.value.paths == (path,)
    assert older.accepts(["value"])
    assert not older.accepts(["value", path])
    assert newer.accepts(["value", path])
    assert newer.decode(data) == {"value": value}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_new_field_at_any_depth(make):
    old, new = make(OLD), make(NEW)
    for annotate, place, path in PLACES:
        assert_waits(annotate(old), annotate(new), place(new(order=1, dry_run=True)), path)


def test_other_additions():
    old, new = Enum("State", {"A": "a"}), Enum("State", {"A": "a", "B": "b"})
    assert_waits(list[old], list[new], [new.B], 'value="b"')
    assert_waits(dict[old, int], dict[new, int], {new.B: 1}, 'value="b"')
    assert_waits(Wrapped[old], Wrapped[new], Wrapped[new](item="b"), 'value.item="b"')
    assert_waits(Box[Literal[1]], Box[Literal[1, 2]], Box(2), "value.item=2")
    assert_waits(Email, Email | Sms, Sms("a"), "value:Sms")
    assert_waits(Email | Box[int], Email | Box[int] | Sms, Sms("a"), "value:Sms")
    old, new = (NamedTuple("Refund", fields.items()) for fields in (OLD, NEW))
    assert_waits(old, new, new(1, True), "value.1")
    old, new = (Wrapped[model(fields, alias_generator=str.upper)] for fields in (OLD, NEW))
    assert_waits(old, new, new(item={"ORDER": 1, "DRY_RUN": True}), "value.item.DRY_RUN")


def test_what_loses_nothing_is_read():
    data = b'{"value":{"order":1,"dry_run":true}}'
    for annotation in (model(OLD, extra="allow"), dict[str, int | bool]):
        assert dict(signature(annotation).decode(data)["value"])["dry_run"] is True
        assert signature(annotation).accepts(["value.dry_run"])
    assert signature(Email).decode(b'{"value":{"$type":"Email","to":"a"}}')["value"] == Email("a")
    assert signature(Email).decode_result(b'{"to":"a","more":1}') == Email("a")


def test_an_encrypted_value_is_not_named():
    with pytest.raises(UnknownFields) as caught:
        signature(Literal["a"], secret=True).decode(b'{"value":"diagnosis"}')
    assert caught.value.paths == ("value, its value",)


class Renamed(pydantic.BaseModel):
    cents: int = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def take_the_former_name(cls, given):
        return {"cents": given["amount"]} if "amount" in given else given

    @pydantic.model_serializer
    def under_the_former_name(self):
        return {"amount": self.cents}


def test_a_key_that_a_validator_reads_is_known():
    renamed = signature(Renamed)
    assert renamed.decode(b'{"value":{"amount":5}}') == {"value": Renamed(cents=5)}
    assert renamed.from_json({"value": {"amount": 5}}) == {"value": Renamed(cents=5)}
    with pytest.raises(UnknownFields, match="dry_run"):
        renamed.decode(b'{"value":{"amount":5,"dry_run":true}}')
