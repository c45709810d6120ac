"""Values to JSON and back. A value that would not mean the same afterwards is refused."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from jobkeel.model.values.building import Builder
from jobkeel.model.values.classes import subclass_advice
from jobkeel.model.values.comparing import field_names, for_key, is_same
from jobkeel.model.values.plain import SCALARS, describe, encode, is_plain_json
from jobkeel.model.values.shapes import MISFIT, Misfit, Purpose

DEEPEST = 100
DEFAULT_MAX_SIZE = 2**20
_PYDANTIC_MISFITS = ("_type", "_parsing", "_from_float", "union_tag_invalid")


class Unstorable(Exception):
    """Its message has no subject: it completes a sentence such as "argument 'x' ..."."""


def _is_too_deep(data: bytes) -> bool:
    if data.count(b"[") + data.count(b"{") <= DEEPEST:
        return False
    level = [msgspec.json.decode(data)]
    for _ in range(DEEPEST):
        level = [
            item
            for value in level
            if isinstance(value, list | dict)
            for item in (value.values() if isinstance(value, dict) else value)
            if isinstance(item, list | dict)
        ]
        if not level:
            return False
    return True


class Codec:
    """Encodes the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation = type(None) if annotation is None else annotation
        self.shape = shape = Builder().shape(annotation)
        self.decode: Callable[[bytes | Raw], Any] = (
            shape.decode if shape.is_native else lambda data: shape.load(Raw(data))
        )
        # A value of exactly such a type always comes back as it went.
        self.safe_types = frozenset(kind for kind in SCALARS if annotation in (Any, kind))

    def encode(self, value: object, max_size: int, *, secret: bool = False) -> bytes:
        try:
            if self.shape.is_native:
                data = encode(value)
            else:
                data = encode(self.shape.dump(value, Purpose.ENCRYPT if secret else Purpose.STORE))
            if len(data) > max_size:
                raise Unstorable(too_large(len(data), max_size))
            if type(value) not in self.safe_types:
                self._check(value, data, secret)
        except RecursionError:
            raise Unstorable(f"is nested over {DEEPEST} deep, or contains itself") from None
        except UnicodeError:
            raise Unstorable("holds a lone surrogate, which is not text. Pass bytes") from None
        except Misfit as error:
            raise Unstorable(f"{self._mismatch(value, secret)}: {error}") from None
        except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
            raise Unstorable(f"cannot be stored: {error}") from None
        return data

    def _check(self, value: object, data: bytes, secret: bool) -> None:
        if _is_too_deep(data):
            raise Unstorable(f"is nested over {DEEPEST} deep")
        if self.annotation is Any and not is_plain_json(value):
            raise Unstorable(
                f"has no annotation, so it must be plain JSON, got {_show(value, secret)}. "
                "Annotate it to keep its type"
            )
        try:
            arrived = self.decode(data)
        except (msgspec.DecodeError, *MISFIT) as error:
            detail = f": {error}" if " - at " in str(error) and not secret else ""
            raise Unstorable(self._mismatch(value, secret) + detail) from None
        if not (self.shape.is_simple and value == arrived) and not is_same(value, arrived):
            problem = f"{self._mismatch(value, secret)}, which would arrive as "
            raise Unstorable(f"{problem}{_show(arrived, secret)}. {_cure(value, arrived)}")

    def unknown_paths(self, raw: Raw) -> list[str]:
        """The paths (see `Shape`) of what a stored value holds and the annotation lacks."""
        if paths := list(self.shape.unknown(raw)):
            # A model's serializers may write keys that are no fields, and then nothing is lost.
            with suppress(*MISFIT):
                value, stored = self.decode(raw), msgspec.json.decode(raw)
                for again in (self.shape.dump(value, Purpose.ENCRYPT), value):
                    if msgspec.json.decode(encode(again)) == stored:
                        return []
        return paths

    def is_of_another_type(self, raw: Raw) -> bool:
        """Whether a stored value was checked against another annotation, such as a wider one.

        A missing field or a validator's refusal is not that: no other worker would do better.
        """
        try:
            self.decode(raw)
        except MISFIT as error:
            cause: Any = error
            while isinstance(cause, Misfit) and cause.__suppress_context__ and cause.__context__:
                cause = cause.__context__
            if isinstance(cause, Misfit | msgspec.ValidationError):
                return not re.match("(Object )?missing ", str(cause))
            if type(cause).__module__.startswith("pydantic_core") and hasattr(cause, "errors"):
                return any(each["type"].endswith(_PYDANTIC_MISFITS) for each in cause.errors())
        return False

    def for_key(self, value: object) -> object:
        """The value in a form for which `encode_sorted` gives equal values the same text."""
        try:
            return self.shape.dump(value, Purpose.KEY)
        except MISFIT:  # a default need not fit its annotation
            return for_key(value)

    def _mismatch(self, value: object, secret: bool) -> str:
        if isinstance(value, float) and value - value != 0:
            return f"is {value}, which JSON cannot hold"
        return f"must be {describe(self.annotation)}, got {_show(value, secret)}"


def _cure(sent: Any, arrived: Any) -> str:
    if type(sent) is not type(arrived) and isinstance(sent, type(arrived)):
        return f"As it is, {subclass_advice(sent, type(arrived))}"
    if type(sent) is type(arrived) and field_names(type(sent)) is not None:
        return "Keep all of its state in fields, each annotated with the exact type that it holds"
    return "Annotate it, and each of its parts, with the exact type that it has"


def too_large(size: int, max_size: int) -> str:
    return (
        f"takes {size:,} bytes, over the limit of {max_size:,}. Pass a reference to the data, "
        "or raise App(max_size=...)"
    )


def _show(value: object, secret: bool) -> str:
    import reprlib

    return type(value).__name__ + ("" if secret else f" ({reprlib.repr(value)})")
