"""JSON for the values that msgspec stores by itself, and for the few that it needs help with."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Raw

SCALARS = frozenset({int, str, bool, type(None)})


class Reference:
    """An ORM model in a call. It is stored as its key. Key templates see its attributes."""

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


def is_pydantic(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic) and isinstance(kind, type) and hasattr(kind, "model_validate_json")


def is_numpy_number(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return (
        numpy is not None
        and isinstance(value, numpy.generic)
        and value.dtype.kind in "biuf"
        and value.itemsize <= 8  # a longer float has no Python value
    )


def is_plain_json(value: object) -> bool:
    if type(value) is list:
        return all(map(is_plain_json, value))
    if isinstance(value, dict):
        return all(type(key) is str and is_plain_json(item) for key, item in value.items())
    return type(value) in SCALARS or type(value) is float or is_numpy_number(value)


def describe(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def to_plain(value: Any) -> object:
    if type(value) is Reference:
        return value._key
    if is_pydantic(type(value)):
        return Raw(value.model_dump_json(by_alias=True, round_trip=True, warnings=False).encode())
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if is_numpy_number(value):
        return value.item()
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, Mapping):
        return dict(value)
    problem = f"{type(value).__name__} is not a type that can be stored"
    if hasattr(value, "_sa_instance_state") or hasattr(value, "refresh_from_db"):
        problem += (
            ". A model goes by key where a parameter is annotated as it, or as a list of it, "
            "on jobkeel.django.app or after jobkeel.sqlalchemy.install"
        )
    raise TypeError(problem)


def _from_plain(kind: Any, plain: Any) -> object:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(plain)
    if kind is object:
        return plain
    raise TypeError(f"{describe(kind)} is not a type that can be stored")


encode = msgspec.json.Encoder(enc_hook=to_plain).encode
encode_sorted = msgspec.json.Encoder(enc_hook=to_plain, order="deterministic").encode


def decoder(annotation: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(annotation, dec_hook=_from_plain)
