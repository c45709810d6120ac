"""Shapes: how the values of one annotation are written and read.

What JSON cannot say goes under keys that start with "$". Such a key only chooses among what
the annotation allows, so stored data never names code.
"""

import re
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from enum import Enum, auto
from functools import cached_property
from threading import get_ident
from typing import Annotated, Any

from msgspec import Raw, json

from jobkeel.model.values import moments
from jobkeel.model.values.comparing import for_key, in_order, key_text, representative
from jobkeel.model.values.plain import decoder, encode, encode_sorted
from jobkeel.model.values.raw_json import items_of, members_of, read_array

TYPE, VALUE = "$type", "$value"
MISFIT = (TypeError, ValueError)  # msgspec's and Pydantic's errors are among these
read_text = json.Decoder(str).decode


class Purpose(Enum):
    STORE = auto()
    ENCRYPT = auto()  # to be stored encrypted, so secrets may be written
    KEY = auto()  # for a unique key, so equal values must give equal text


class Misfit(TypeError):
    """A value is not of the annotated type."""


def constrained(kind: Any, constraints: Sequence[Any]) -> Any:
    return Annotated[kind, *constraints] if constraints else kind


def expect(value: object, kind: Any) -> None:
    if not isinstance(value, kind):
        raise Misfit(f"got {type(value).__name__}")


class Shape:
    """Writes and reads the values of one annotation. This base class leaves both to msgspec.

    Callers use `dump` and `load`. Where msgspec is not enough, those call `write` and `read`.
    A path names something that stored data holds: ".field", "=value" for a member of an enum,
    or ":Class" for a member of a union.
    """

    is_native = True  # msgspec writes and reads it correctly with no help
    is_simple = True  # it is native, and `==` tells whether a value arrived unchanged
    is_ordered = True  # it is native, and msgspec writes the same text for equal values
    has_fields = False  # it is or holds a class, whose fields may differ between deploys
    is_fit_for_key = True  # a dict's key of this shape is stored as it is, and not as JSON text
    parts: Sequence["Shape"] = ()

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    def inherit(self, parts: Sequence["Shape"], *, is_native: bool = True) -> None:
        self.parts = parts
        self.is_native = is_native and all(part.is_native for part in parts)
        self.is_simple = self.is_native and all(part.is_simple for part in parts)
        self.is_ordered = self.is_native and all(part.is_ordered for part in parts)
        self.has_fields = any(part.has_fields for part in parts)

    @cached_property
    def decode(self) -> Callable[[Any], Any]:
        return decoder(self.annotation).decode

    @cached_property
    def fingerprint(self) -> str:
        """The same in every process, until an annotation changes at any depth."""
        shapes = [self]
        for shape in shapes:
            shapes += [part for part in shape.parts if part not in shapes]
        text = re.sub(r" at 0x\w+", "", repr([shape.annotation for shape in shapes]))
        return f"{zlib.crc32(text.encode()):08x}"

    def dump(self, value: Any, purpose: Purpose) -> Any:
        """The value in a form that `encode` takes."""
        if self.is_native and (self.is_ordered or purpose is not Purpose.KEY):
            return value
        return self.write(value, purpose)

    def load(self, raw: Raw, is_input: bool = False) -> Any:
        """`is_input` marks JSON from a request or a command, which validators have yet to see."""
        return self.decode(raw) if self.is_native else self.read(raw, is_input)

    def write(self, value: Any, purpose: Purpose) -> Any:
        return for_key(value)

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self.decode(raw)

    def reads(self, raw: Raw) -> bool:
        try:
            self.load(raw)
        except MISFIT:
            return False
        return True

    def unknown(self, raw: Raw) -> Iterator[str]:
        """The paths in stored data that this shape lacks."""
        return iter(())

    def knows(self, path: str) -> bool:
        """Whether this shape has the path. Plain JSON has every field and every value."""
        return not path.startswith(":")


class Custom(Shape):
    """A shape that msgspec cannot write and read by itself."""

    is_native = is_simple = is_ordered = False


class Opaque(Shape):
    """An annotation that says nothing of the value's parts, such as Any."""

    is_ordered = False


class Scalar(Shape):
    def knows(self, path: str) -> bool:
        return not path or (path[0] == "=" and self.reads(Raw(path[1:].encode())))


class Float(Scalar):
    is_ordered = False

    def write(self, value: Any, purpose: Purpose) -> Any:
        return 0.0 if value == 0 else value  # -0.0 equals it


class Choice(Scalar):
    """An enum or a Literal."""

    def unknown(self, raw: Raw) -> Iterator[str]:
        if not self.reads(raw) and len(raw) <= 200:
            yield "=" + bytes(raw).decode()


class Moment(Custom, Scalar):
    """A datetime or a time."""

    def __init__(self, annotation: Any, kind: type[datetime] | type[time]) -> None:
        self.annotation, self._kind = annotation, kind

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, self._kind)
        text = self._kind.isoformat(representative(value) if purpose is Purpose.KEY else value)
        text = text.removesuffix("+00:00") + "Z" if text.endswith("+00:00") else text
        return text if purpose is Purpose.KEY else text + moments.suffix(value)

    def read(self, raw: Raw, is_input: bool) -> Any:
        text, bracket, rest = read_text(raw).partition("[")
        if not bracket:
            return self.decode(raw)
        if self.annotation is not self._kind and text[-6:-5] in "+-":
            self.decode(encode(text))  # for its constraints
        return moments.restore(self._kind.fromisoformat(text), bracket + rest)


class Items(Shape):
    """A list, a set, a deque or a tuple of any length."""

    is_fit_for_key = False

    def __init__(self, annotation: Any, kind: Any, item: Shape, constraints: Sequence[Any]) -> None:
        self.annotation, self._kind, self._item = annotation, kind, item
        self._is_set = kind in (set, frozenset)
        self._split = decoder(constrained(list[Raw], constraints)).decode
        self.inherit([item], is_native=self._is_set or kind in (list, tuple))
        self.is_ordered &= not self._is_set

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, set | frozenset if self._is_set else self._kind)
        items = in_order(value) if self._is_set else value
        return [self._item.dump(item, purpose) for item in items]

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self._kind([self._item.load(item, is_input) for item in self._split(raw)])

    def unknown(self, raw: Raw) -> Iterator[str]:
        if not self.has_fields and self.reads(raw):
            return
        for item in items_of(raw):
            yield from self._item.unknown(item)

    def knows(self, path: str) -> bool:
        return self._item.knows(path)


class FixedTuple(Shape):
    """A tuple with one annotation for each position."""

    is_fit_for_key = False

    def __init__(self, annotation: Any, parts: Sequence[Shape]) -> None:
        self.annotation, self._parts = annotation, parts
        self.inherit(parts)

    def _pair(self, items: Sequence[Any]) -> Iterator[tuple[Shape, Any]]:
        if len(items) != len(self._parts):
            raise Misfit(f"expected {len(self._parts)} items, got {len(items)}")
        return zip(self._parts, items, strict=True)

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, tuple)
        return [part.dump(item, purpose) for part, item in self._pair(value)]

    def read(self, raw: Raw, is_input: bool) -> Any:
        return tuple(part.load(item, is_input) for part, item in self._pair(read_array(raw)))

    def unknown(self, raw: Raw) -> Iterator[str]:
        for part, item in zip(self._parts, items_of(raw), strict=False):
            yield from part.unknown(item)

    def knows(self, path: str) -> bool:
        return not path or any(part.knows(path) for part in self._parts)


class Pairs(Shape):
    """A dict of any class. `make` gives that class from a plain dict."""

    def __init__(
        self, annotation: Any, make: Any, key: Shape, item: Shape, constraints: Sequence[Any]
    ) -> None:
        self.annotation, self._make, self._key, self._item = annotation, make, key, item
        self._is_key_text = not key.is_fit_for_key or key.annotation is bool
        self._is_key_native = key.is_native and not self._is_key_text
        stored_key = key.annotation if self._is_key_native else str
        self._split = decoder(constrained(dict[stored_key, Raw], constraints)).decode  # type: ignore[valid-type]
        self.inherit([key, item], is_native=make is dict and not self._is_key_text)
        self.is_ordered &= key.annotation is str

    def _dump_key(self, key: Any, purpose: Purpose) -> Any:
        dumped = self._key.dump(key, purpose)
        return encode(dumped).decode() if self._is_key_text else dumped

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, Mapping)
        pairs = {self._dump_key(k, purpose): self._item.dump(v, purpose) for k, v in value.items()}
        if purpose is not Purpose.KEY:
            return pairs
        if self._make is OrderedDict:  # its order is part of its value
            return list(pairs.items())
        return {key_text(key): item for key, item in pairs.items()}

    def read(self, raw: Raw, is_input: bool) -> Any:
        pairs = {key: self._item.load(item, is_input) for key, item in self._split(raw).items()}
        if not self._is_key_native:
            as_json = str.encode if self._is_key_text else encode
            pairs = {self._key.load(Raw(as_json(k)), is_input): v for k, v in pairs.items()}
        return self._make(pairs)

    def unknown(self, raw: Raw) -> Iterator[str]:
        if not self.has_fields and self.reads(raw):
            return
        for key, item in members_of(raw).items():
            if self._key.has_fields and key.startswith(("{", "[")):
                yield from self._key.unknown(Raw(key.encode()))
            elif isinstance(self._key, Choice) and not self._key.reads(Raw(key.encode())):
                yield from self._key.unknown(Raw(encode(key)))
            yield from self._item.unknown(item)

    def knows(self, path: str) -> bool:
        if path[:1] == "." and not self.has_fields:
            return True  # a dict takes any field, so a class can be changed to a dict
        may_be_of_key = self._key.has_fields or isinstance(self._key, Choice)
        return self._item.knows(path) or (may_be_of_key and self._key.knows(path))


class EnumLiteral(Custom, Choice):
    """A Literal that holds members of an enum, which msgspec does not take."""

    def __init__(self, annotation: Any, values: Sequence[Any]) -> None:
        self.annotation, self._values = annotation, {encode(value): value for value in values}

    def read(self, raw: Raw, is_input: bool) -> Any:
        if (text := encode(json.decode(raw))) not in self._values:
            raise Misfit(f"expected {self.annotation}")
        return self._values[text]


class OtherEnum(Custom, Choice):
    """An enum whose values are not all int or all str, which msgspec does not take."""

    is_fit_for_key = False

    def __init__(self, kind: type[Enum]) -> None:
        self.annotation = kind
        self._members = {self._text(member): member for member in kind}

    @staticmethod
    def _text(member: Enum) -> bytes:
        with suppress(*MISFIT):
            return encode_sorted(json.decode(encode_sorted(member.value)))
        return encode(member.name)  # JSON cannot hold its value

    def write(self, value: Any, purpose: Purpose) -> Any:
        expect(value, self.annotation)
        return Raw(self._text(value))

    def read(self, raw: Raw, is_input: bool) -> Any:
        if (text := encode_sorted(json.decode(raw))) not in self._members:
            raise Misfit(f"expected a value of {self.annotation.__name__}")
        return self._members[text]


class NumpyNumber(Custom, Scalar):
    """One of numpy's classes of number."""

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self.annotation(json.decode(raw, type=int | float))


class RecursiveAlias(Custom):
    """Stands for a type alias where the alias refers to itself."""

    has_fields = True
    shape: Shape

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._asking: set[tuple[int, str]] = set()

    def write(self, value: Any, purpose: Purpose) -> Any:
        return self.shape.dump(value, purpose)

    def read(self, raw: Raw, is_input: bool) -> Any:
        return self.shape.load(raw, is_input)

    def unknown(self, raw: Raw) -> Iterator[str]:
        return self.shape.unknown(raw)

    def knows(self, path: str) -> bool:
        # An alias such as `list[Tree] | int` leads back here with the same path.
        if (question := (get_ident(), path)) in self._asking:
            return False
        self._asking.add(question)
        try:
            return self.shape.knows(path)
        finally:
            self._asking.remove(question)
