"""Values to JSON and back. A value that would not come back equal is refused."""

import dataclasses
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Raw

DEEPEST = 100
DEFAULT_MAX_SIZE = 2**20
_SCALARS = frozenset({int, str, bool, type(None)})


class Unstorable(Exception):
    """Its message goes on from the value's name: "argument 'x' ..."."""


class Reference:
    """A model in a call. It is stored as its key, and a key template sees its attributes."""

    __slots__ = ("_instance", "_key", "_names")

    def __init__(self, key: Any, names: Sequence[str], instance: object = None) -> None:
        self._key, self._names, self._instance = key, names, instance

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._instance is not None:
            return getattr(self._instance, name)
        if name not in self._names:
            raise AttributeError(f"{name!r} is not known, as the model was given by its key")
        return self._key[self._names.index(name)] if isinstance(self._key, list) else self._key

    def __repr__(self) -> str:
        return str(self._key)

    def __eq__(self, other: object) -> bool:
        return bool(self._key == (other._key if isinstance(other, Reference) else other))

    def __hash__(self) -> int:
        return hash(tuple(self._key) if isinstance(self._key, list) else self._key)


def _is_pydantic(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic) and isinstance(kind, type) and hasattr(kind, "model_validate_json")


def _to_plain(value: Any) -> object:
    if type(value) is Reference:
        return value._key
    if _is_pydantic(type(value)):
        return Raw(value.model_dump_json(by_alias=True, round_trip=True).encode())
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    problem = f"{type(value).__name__} is not a type that can be stored"
    if hasattr(value, "_sa_instance_state") or hasattr(value, "refresh_from_db"):
        problem += (
            ". A model goes by key where a parameter is annotated as it, or as a list of it, "
            "on jobkeel.django.app or after jobkeel.sqlalchemy.install"
        )
    raise TypeError(problem)


def _from_plain(kind: Any, plain: Any) -> object:
    if _is_pydantic(kind):
        return kind.model_validate_json(msgspec.json.encode(plain))
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(plain)
    if kind is object:
        return plain
    raise TypeError(f"{describe(kind)} is not a type that can be stored")


encode = msgspec.json.Encoder(enc_hook=_to_plain).encode
encode_sorted = msgspec.json.Encoder(enc_hook=_to_plain, order="deterministic").encode


def decoder(annotation: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(annotation, dec_hook=_from_plain)


def describe(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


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


def _is_plain_json(value: object) -> bool:
    if type(value) is list:
        return all(map(_is_plain_json, value))
    if isinstance(value, dict):
        return all(type(key) is str and _is_plain_json(item) for key, item in value.items())
    return type(value) in _SCALARS or type(value) is float


def _is_equal(sent: Any, arrived: Any) -> bool:
    """Equality, also for values whose `==` is stricter than their content."""
    if sent == arrived:
        return True
    if type(sent) is not type(arrived):
        return False
    if isinstance(sent, datetime) and sent.tzinfo and arrived.tzinfo:
        # In an hour that daylight saving repeats, times in different zones are never ==.
        return bool(sent.timestamp() == arrived.timestamp())
    if isinstance(sent, list | tuple):
        return len(sent) == len(arrived) and all(map(_is_equal, sent, arrived))
    if isinstance(sent, dict):
        return sent.keys() == arrived.keys() and all(_is_equal(sent[k], arrived[k]) for k in sent)
    if dataclasses.is_dataclass(sent):
        names = [field.name for field in dataclasses.fields(sent)]
        return all(_is_equal(getattr(sent, name), getattr(arrived, name)) for name in names)
    return False


class Codec:
    """Encodes the values of one annotation."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation = type(None) if annotation is None else annotation
        self.decode = decoder(annotation).decode
        # A value of exactly such a type always comes back as it went.
        if annotation is Any:
            self.safe_types = _SCALARS
        else:
            self.safe_types = (
                _SCALARS & {annotation} if isinstance(annotation, type) else frozenset()
            )

    def encode(self, value: object, max_size: int, *, secret: bool = False) -> bytes:
        try:
            data = encode(value)
            if len(data) > max_size:
                raise Unstorable(too_large(len(data), max_size))
            if type(value) not in self.safe_types:
                self._check(value, data, secret)
        except RecursionError:
            raise Unstorable(f"is nested over {DEEPEST} deep, or contains itself") from None
        except UnicodeError:
            raise Unstorable("holds a lone surrogate, which is not text. Pass bytes") from None
        except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
            raise Unstorable(f"cannot be stored: {error}") from None
        return data

    def _check(self, value: object, data: bytes, secret: bool) -> None:
        if _is_too_deep(data):
            raise Unstorable(f"is nested over {DEEPEST} deep")
        if self.annotation is Any and not _is_plain_json(value):
            raise Unstorable(
                f"has no annotation, so it must be plain JSON, got {_show(value, secret)}. "
                "Annotate it to keep its type"
            )
        try:
            arrived = self.decode(data)
        except msgspec.DecodeError as error:
            detail = f": {error}" if " - at " in str(error) and not secret else ""
            raise Unstorable(self._mismatch(value, secret) + detail) from None
        if not _is_equal(value, arrived):
            raise Unstorable(
                f"{self._mismatch(value, secret)}, which would arrive as {_show(arrived, secret)}"
            )

    def _mismatch(self, value: object, secret: bool) -> str:
        if isinstance(value, float) and value - value != 0:
            return f"is {value}, which JSON cannot hold"
        return f"must be {describe(self.annotation)}, got {_show(value, secret)}"


def too_large(size: int, max_size: int) -> str:
    return (
        f"takes {size:,} bytes, over the limit of {max_size:,}. Pass a reference to the data, "
        "or raise App(max_size=...)"
    )


def _show(value: object, secret: bool) -> str:
    import reprlib

    return type(value).__name__ + ("" if secret else f" ({reprlib.repr(value)})")
