"""The shapes of Pydantic's models and types.

A model is stored as its own JSON if validating that gives the model back. Otherwise it is stored
field by field and marked "$exact", and is rebuilt without its validators, which have run already.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import pydantic
from msgspec import Raw, json

from jobkeel.model.values.classes import ClassShape, in_field_order
from jobkeel.model.values.comparing import ABSENT, for_key, is_rebuilt, is_same, origin_of
from jobkeel.model.values.plain import describe, encode, is_plain_json
from jobkeel.model.values.raw_json import members_of
from jobkeel.model.values.shapes import (
    MISFIT,
    TYPE,
    Custom,
    Misfit,
    Moment,
    Purpose,
    Scalar,
    Shape,
    expect,
)

EXACT, UNSET, PRIVATE, UNTYPED = "$exact", "$unset", "$private", "$untyped"
_MARKS = (EXACT, UNSET, PRIVATE, UNTYPED, TYPE)


class Secret(Custom, Scalar):
    def __init__(self, annotation: Any, kind: type, inner: Shape) -> None:
        self.annotation, self._kind, self._inner = annotation, kind, inner

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, self._kind)
        if purpose is Purpose.STORE:
            raise ValueError(
                f"a {self._kind.__name__} would arrive masked, or be shown in listings. "
                "Give the job encrypt=True"
            )
        return self._inner.dump(value.get_secret_value(), purpose)

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self._kind(self._inner.load(raw, is_input))


class Adapted(Custom):
    """A type that only Pydantic can write, such as a URL."""

    @cached_property
    def _adapter(self) -> Any:
        try:
            return pydantic.TypeAdapter(self.annotation)
        except pydantic.PydanticUserError:
            raise TypeError(
                f"{describe(self.annotation)} is not a type that can be stored"
            ) from None

    def write(self, value: Any, purpose: Purpose) -> Any:
        return Raw(self._adapter.dump_json(value, round_trip=True, warnings=False))

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self._adapter.validate_json(bytes(raw))


class CheckedMoment(Moment):
    """AwareDatetime and the like. It is checked as it comes in, as a future time may pass."""

    def __init__(self, kind: type) -> None:
        super().__init__(datetime, datetime)
        self._adapter: Any = pydantic.TypeAdapter(kind)

    def _checked(self, value: Any) -> Any:
        try:
            self._adapter.validate_python(value, strict=True)
        except pydantic.ValidationError as error:
            raise Misfit(error.errors()[0]["msg"]) from None
        return value

    def write(self, value: Any, purpose: Purpose) -> Any:
        return super().write(self._checked(value), purpose)

    def read(self, raw: Raw, is_input: bool) -> Any:
        value = super().read(raw, is_input)
        return self._checked(value) if is_input else value


def _aliases(field: Any) -> Iterator[tuple[str, bool]]:
    """Each key that a field may be stored under, and whether its value is directly under it."""
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    for alias in (field.alias, field.serialization_alias, *choices):
        if alias is not None:
            path = getattr(alias, "path", [alias])
            yield path[0], len(path) == 1


class Model(ClassShape):
    def __init__(self, kind: Any, shape_of: Callable[[Any], Shape]) -> None:
        super().__init__(kind, kind)
        self._shape_of = shape_of
        self._by_name: dict[str, Shape] = {}
        if kind.model_config.get("extra") == "allow":
            self.others = Shape(Any)

    def finish(self, fields: dict[str, Shape]) -> None:
        self._by_name, self.parts = fields, list(fields.values())
        for name, field in self.kind.model_fields.items():
            for alias, is_direct in _aliases(field):
                self.fields[alias] = fields[name] if is_direct else Shape(Any)
        self.fields = fields | self.fields

    def write(self, value: Any, purpose: Purpose) -> Any:
        if origin_of(type(value)) is not origin_of(self.kind):
            self.expect_own_class(value)
        unset = [name for name in self._by_name if name not in value.model_fields_set]
        if purpose is Purpose.KEY:
            with suppress(*MISFIT):
                dumped = self._write_exact(value, unset, purpose)
                del dumped[EXACT]
                return in_field_order(dumped, purpose)
            return [for_key(json.decode(encode(value))), unset]
        faithful = None
        with suppress(Exception):  # a serializer or a validator may raise anything
            text = value.model_dump_json(by_alias=True, round_trip=True, warnings=False)
            raw = Raw(text.encode())
            if unset and (fields := members_of(raw)) and not self.kind.__pydantic_root_model__:
                raw = Raw(encode({**fields, UNSET: unset}))
            if is_same(value, self.read(raw, False)):
                faithful = raw
                if not any(self.unknown(raw)):
                    return raw
        try:
            return self._write_exact(value, unset, purpose)
        except MISFIT:
            if faithful is None:
                raise
            return faithful  # only its own serializers know how to write it

    def _write_exact(self, value: Any, unset: list[str], purpose: Purpose) -> dict[str, Any]:
        dumped: dict[str, Any] = {}
        untyped, fields = [], self.kind.model_fields
        for name, shape in self._by_name.items():
            item = getattr(value, name, ABSENT)
            if not is_plain_json(item) or _arrives_as_it_is(shape, item):
                dumped[name] = shape.dump(item, purpose)
            elif type(value).model_fields[name].annotation != fields[name].annotation:
                # As with `Page(...)` for `Page[int]`, nothing has checked it against this type.
                raise Misfit(f"its field {name!r} must be {describe(shape.annotation)}")
            else:  # a default, a validator or use_enum_values can leave a field of another type
                dumped[name] = item
                untyped.append(name)
        extra = value.model_extra or {}
        dumped |= sorted(for_key(extra).items()) if purpose is Purpose.KEY else extra
        dumped[EXACT] = True
        dumped |= {mark: names for mark, names in ((UNSET, unset), (UNTYPED, untyped)) if names}
        if value.__pydantic_private__:
            fresh = self.read(Raw(encode(dumped)), False)
            dumped[PRIVATE] = {
                name: self._private(name).dump(item, purpose)
                for name, item in value.__pydantic_private__.items()
                if not is_rebuilt(item, getattr(fresh, name, ABSENT))
            }
        return dumped

    def _private(self, name: str) -> Shape:
        for base in self.kind.__mro__:
            hint = getattr(base, "__annotations__", {}).get(name)
            if hint is not None and not isinstance(hint, str):
                return self._shape_of(hint)
        return Shape(Any)

    def _split(self, raw: Raw) -> tuple[dict[str, Raw], dict[str, Raw]]:
        stored = members_of(raw)
        if self.kind.__pydantic_root_model__ and EXACT not in stored:
            return stored, {}
        return stored, {mark: stored.pop(mark) for mark in _MARKS if mark in stored}

    def read(self, raw: Raw, is_input: bool) -> Any:
        stored, marks = self._split(raw)
        unset = json.decode(marks.get(UNSET, b"[]"), type=set[str])
        if EXACT in marks and not is_input:
            return self._read_exact(stored, marks, unset)
        model = self.kind.model_validate_json(encode(stored) if marks else bytes(raw))
        model.__pydantic_fields_set__.difference_update(unset)
        return model

    def _read_exact(self, stored: dict[str, Raw], marks: dict[str, Raw], unset: set[str]) -> Any:
        untyped = json.decode(marks.get(UNTYPED, b"[]"))
        values: dict[str, Any] = {}
        for name, field in self.kind.model_fields.items():
            if name in stored:
                load = json.decode if name in untyped else self._by_name[name].load
                values[name] = load(stored[name])
            elif field.is_required():
                raise Misfit(f"missing the required field {name!r}")
            else:
                values[name] = field.get_default(call_default_factory=True, validated_data=values)
        extra = {
            n: json.decode(raw) for n, raw in stored.items() if self.others and n not in values
        }
        model = self.kind.__new__(self.kind)
        state = {
            "__dict__": dict(values),
            "__pydantic_fields_set__": (stored.keys() & (values.keys() | extra.keys())) - unset,
            "__pydantic_extra__": extra if self.others else None,
            "__pydantic_private__": None,
        }
        model.__setstate__(state)
        if self.kind.__pydantic_post_init__:
            model.model_post_init(None)  # for private attributes; the fields stay as stored
            model.__dict__.update(values)
            model.__pydantic_fields_set__.difference_update(unset)
        for name, raw in members_of(marks.get(PRIVATE, Raw(b"{}"))).items():
            if name in self.kind.__private_attributes__:
                model.__pydantic_private__[name] = self._private(name).load(raw)
        return model

    def unknown(self, raw: Raw) -> Iterator[str]:
        stored, marks = self._split(raw)
        if self.kind.__pydantic_root_model__:
            return self._by_name["root"].unknown(stored.get("root", raw) if marks else raw)
        for name in json.decode(marks.get(UNTYPED, b"[]"), type=list[str]):
            if name in self._by_name:
                stored.pop(name, None)
        if TYPE in marks:
            stored[TYPE] = marks[TYPE]
        if self._may_read_other_keys and EXACT not in marks:
            used = [
                n for n in stored.keys() - self.fields.keys() if self._validators_read(n, stored)
            ]
            stored = {name: raw for name, raw in stored.items() if name not in used}
        return self.unknown_among(stored)

    @cached_property
    def _may_read_other_keys(self) -> bool:
        """Whether a validator may read keys that are no fields, such as a field's former name."""
        validators = self.kind.__pydantic_decorators__.model_validators.values()
        return any(validator.info.mode != "after" for validator in validators)

    def _validators_read(self, key: str, stored: dict[str, Raw]) -> bool:
        def outcome(fields: dict[str, Raw]) -> object:
            with suppress(Exception):
                return self.kind.model_validate_json(encode(fields)).model_dump(exclude_unset=True)
            return None

        return outcome(stored) != outcome({n: raw for n, raw in stored.items() if n != key})

    def knows(self, path: str) -> bool:
        if self.kind.__pydantic_root_model__:
            return self._by_name["root"].knows(path)
        return super().knows(path) or self._may_read_other_keys


def _arrives_as_it_is(shape: Shape, item: object) -> bool:
    with suppress(*MISFIT):
        arrived = shape.load(Raw(encode(shape.dump(item, Purpose.STORE))))
        return is_same(item, arrived) and is_plain_json(arrived)
    return False
