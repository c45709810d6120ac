"""The shapes of classes with fields: dataclasses, attrs, Structs, NamedTuples and TypedDicts."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import MISSING
from typing import Any

from msgspec import UNSET, Raw, json, structs

from jobkeel.model.values.plain import encode, encode_sorted
from jobkeel.model.values.raw_json import items_of, members_of, read_array, read_object
from jobkeel.model.values.shapes import TYPE, Custom, Misfit, Purpose, Shape, expect


class ClassShape(Custom):
    """A class with fields. `finish` adds their shapes later, as they may refer back to it."""

    has_fields = True
    is_fit_for_key = False
    is_array = False  # stored as an array, so the path of an unknown field is its position

    def __init__(self, annotation: Any, kind: Any) -> None:
        self.annotation, self.kind = annotation, kind
        self.fields: dict[str, Shape] = {}  # by the names that they are stored under
        self.others: Shape | None = None  # the shape of extra fields, where those are allowed

    def finish(self, fields: dict[str, Shape]) -> None:
        self.fields = fields
        self.inherit(list(fields.values()), is_native=self.suits_msgspec())
        # `==` overlooks an attribute that is no field.
        self.is_simple &= issubclass(self.kind, dict) or not self.kind.__dictoffset__
        self.has_fields = True

    def suits_msgspec(self) -> bool:
        return self.others is None

    def expect_own_class(self, value: object) -> None:
        expect(value, self.kind)
        if type(value) is not self.kind:
            raise Misfit(subclass_advice(value, self.kind))

    def load_fields(self, data: Raw, is_input: bool) -> dict[str, Any]:
        stored = self._by_position(read_array(data)) if self.is_array else read_object(data)
        values = {}
        for name, raw in stored.items():
            if shape := self.fields.get(name, self.others):
                try:
                    values[name] = shape.load(raw, is_input)
                except (TypeError, ValueError) as error:
                    raise Misfit(f"{error} - at `{name}`") from None
        return values

    def unknown(self, raw: Raw) -> Iterator[str]:
        if not self.is_array:
            yield from self.unknown_among(members_of(raw))
            return
        items = items_of(raw)
        yield from self.unknown_among(self._by_position(items))
        if len(items) > len(self.fields):
            yield f".{len(items) - 1}"

    def _by_position(self, items: list[Raw]) -> dict[str, Raw]:
        return dict(zip(self.fields, items, strict=False))

    def unknown_among(self, stored: Mapping[str, Raw]) -> Iterator[str]:
        for name, raw in stored.items():
            if shape := self.fields.get(name):
                yield from (f".{name}{path}" for path in shape.unknown(raw))
            elif name == TYPE:  # the code that stored it has a union here
                if (member := json.decode(raw)) != self.kind.__name__:
                    yield f":{member}"
            elif self.others is None:
                yield f".{name}"

    def knows(self, path: str) -> bool:
        if path[:1] != ".":
            return path in ("", f":{self.kind.__name__}")
        if self.is_array and path[1:].isdecimal():
            return int(path[1:]) < len(self.fields)
        rests = [
            (shape, path[len(name) + 1 :])
            for name, shape in self.fields.items()
            if path.startswith(name, 1) and path[len(name) + 1 :][:1] in ".=:"
        ]
        return any(shape.knows(rest) for shape, rest in rests) if rests else bool(self.others)


def subclass_advice(value: object, kind: type) -> str:
    own, base = type(value).__name__, kind.__name__
    return f"a {own} would arrive as {base}. Annotate it as {base} | {own}"


class TypedDictShape(ClassShape):
    required: frozenset[str] = frozenset()

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, Mapping)
        shapes = {name: self.fields.get(name, self.others) for name in value}
        if extra := [name for name, shape in shapes.items() if shape is None]:
            raise Misfit(f"{self.kind.__name__} has no key {extra[0]!r}")
        return {name: shape.dump(value[name], purpose) for name, shape in shapes.items() if shape}

    def read(self, raw: Raw, is_input: bool) -> Any:
        values = self.load_fields(raw, is_input)
        if missing := self.required - values.keys():
            raise Misfit(f"missing the required field {min(missing)!r}")
        return values


class NamedTupleShape(ClassShape):
    is_array = True

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, tuple)
        pairs = zip(self.fields.values(), value, strict=False)
        return [shape.dump(item, purpose) for shape, item in pairs]

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self.kind._make(self.kind(**self.load_fields(raw, is_input)))


def _set_fields(instance: Any, values: Mapping[str, Any], assign: Any = object.__setattr__) -> None:
    for name, value in values.items():
        assign(instance, name, value)


class DataclassShape(ClassShape):
    """A dataclass or an attrs class."""

    @property
    def _post_init(self) -> Any:
        kind = self.kind
        return getattr(kind, "__post_init__", None) or getattr(kind, "__attrs_post_init__", None)

    def suits_msgspec(self) -> bool:
        return self._post_init is None and dataclasses.is_dataclass(self.kind)

    def finish(self, fields: dict[str, Shape]) -> None:
        super().finish(fields)
        # Only the `==` that dataclasses generate is sure to compare every field.
        self.is_simple = (
            self.is_simple
            and self.kind.__dataclass_params__.eq
            and self.kind.__eq__.__code__.co_filename == "<string>"
            and all(field.compare for field in dataclasses.fields(self.kind))
        )

    def write(self, value: Any, purpose: Purpose) -> Any:
        self.expect_own_class(value)
        dumped = {
            name: shape.dump(item, purpose)
            for name, shape in self.fields.items()
            if (item := getattr(value, name, UNSET)) is not UNSET
        }
        return in_field_order(dumped, purpose)

    def _default(self, name: str, instance: object) -> Any:
        if dataclasses.is_dataclass(self.kind):
            field = self.kind.__dataclass_fields__[name]
            if field.default_factory is not MISSING:
                return field.default_factory()
            if field.default is not MISSING or not field.init:
                return field.default
        else:
            default = getattr(self.kind.__attrs_attrs__, name).default
            if hasattr(default, "takes_self"):
                return default.factory(instance) if default.takes_self else default.factory()
            if repr(default) != "NOTHING":
                return default
        raise Misfit(f"missing the required field {name!r}")

    def read(self, raw: Raw, is_input: bool) -> Any:
        values, instance = self.load_fields(raw, is_input), object.__new__(self.kind)
        _set_fields(instance, values)
        for name in self.fields:
            if name not in values and (default := self._default(name, instance)) is not MISSING:
                object.__setattr__(instance, name, default)
        for field in getattr(self.kind, "__attrs_attrs__", ()):
            if field.validator:
                field.validator(instance, field, getattr(instance, field.name))
        if post_init := self._post_init:
            post_init(instance)
            if not is_input:  # undo its changes: it ran in the caller, before these were stored
                _set_fields(instance, values)
        return instance


def in_field_order(dumped: dict[str, Any], purpose: Purpose) -> Any:
    """A key's text has the keys of a dict sorted, but the fields of a class as declared."""
    if purpose is not Purpose.KEY:
        return dumped
    return Raw(encode({name: Raw(encode_sorted(item)) for name, item in dumped.items()}))


class StructShape(ClassShape):
    """A msgspec Struct. Its tag, if it has one, counts as its first field."""

    def __init__(self, annotation: Any, kind: Any) -> None:
        super().__init__(annotation, kind)
        self._config = kind.__struct_config__
        self.is_array = self._config.array_like
        self._declared = {field.encode_name: field for field in structs.fields(kind)}

    def suits_msgspec(self) -> bool:
        return not hasattr(self.kind, "__post_init__")

    def finish(self, fields: dict[str, Shape]) -> None:
        super().finish(fields)
        self.is_simple &= self._config.eq and not hasattr(self.kind.__eq__, "__code__")

    def write(self, value: Any, purpose: Purpose) -> Any:
        self.expect_own_class(value)
        config = self._config
        dumped = {} if config.tag is None else {config.tag_field: config.tag}
        for name, field in self._declared.items():
            item = getattr(value, field.name)
            is_default = item is field.default or (field.default_factory is type(item) and not item)
            is_omitted = is_default and config.omit_defaults and not self.is_array
            if item is not UNSET and not is_omitted:
                dumped[name] = self.fields[name].dump(item, purpose)
        return list(dumped.values()) if self.is_array else in_field_order(dumped, purpose)

    def read(self, raw: Raw, is_input: bool) -> Any:
        loaded = self.load_fields(raw, is_input)
        values = {field.name: loaded[n] for n, field in self._declared.items() if n in loaded}
        instance = self.kind(**values)
        if not is_input:  # undo `__post_init__`: it ran in the caller, before these were stored
            _set_fields(instance, values, structs.force_setattr)
        return instance
