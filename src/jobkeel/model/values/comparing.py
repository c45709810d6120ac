"""Comparing a value with what arrives, and giving equal values the same text for keys."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct

from jobkeel.model.values import moments
from jobkeel.model.values.plain import SCALARS, encode_sorted, is_pydantic

ABSENT = object()


def _field_names(kind: Any) -> Iterable[str] | None:
    """The fields of a dataclass, a Struct, an attrs class or a Pydantic model."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, Struct):
        return list(kind.__struct_fields__)
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(kind.model_fields) if is_pydantic(kind) else None


field_names: Callable[[type], Iterable[str] | None] = lru_cache(maxsize=1024)(_field_names)


def origin_of(kind: type) -> type:
    """`Page` for Pydantic's `Page[int]`, which is a class of its own."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def is_same(sent: Any, arrived: Any) -> bool:
    """Stricter than `==`, which overlooks zones, unset fields and whatever a class leaves out."""
    if type(sent) in SCALARS or type(sent) is float:
        return bool(sent == arrived) and isinstance(sent, bool) == isinstance(arrived, bool)
    if isinstance(sent, datetime | time):
        return (
            isinstance(arrived, datetime | time)
            and sent.replace(tzinfo=None) == arrived.replace(tzinfo=None)
            and sent.utcoffset() == arrived.utcoffset()
            and moments.suffix(sent) == moments.suffix(arrived)
        )
    if (names := field_names(type(sent))) is not None:
        is_alike = type(sent) is type(arrived) or origin_of(type(sent)) is origin_of(type(arrived))
        return is_alike and _has_same_state(sent, arrived, names)
    for kind in (list, tuple, deque):
        if isinstance(sent, kind):
            return (
                isinstance(arrived, kind)
                and len(sent) == len(arrived)
                and getattr(sent, "maxlen", None) == getattr(arrived, "maxlen", None)
                and all(map(is_same, sent, arrived))
            )
    if isinstance(sent, Mapping):
        factory = getattr(arrived, "default_factory", ABSENT)
        return (
            isinstance(arrived, Mapping)
            and factory in (ABSENT, getattr(sent, "default_factory", ABSENT))
            and _has_same_members(sent, arrived)
            and all(is_same(item, arrived[key]) for key, item in sent.items())
        )
    if isinstance(sent, set | frozenset):
        return isinstance(arrived, set | frozenset) and _has_same_members(sent, arrived)
    return bool(sent == arrived)


def _has_same_members(sent: Any, arrived: Any) -> bool:
    found = {each: each for each in arrived}
    return len(sent) == len(found) and all(is_same(each, found.get(each, ABSENT)) for each in sent)


def _has_same_state(sent: Any, arrived: Any, names: Iterable[str]) -> bool:
    if not all(is_same(getattr(sent, n, ABSENT), getattr(arrived, n, ABSENT)) for n in names):
        return False
    others = {
        name: value
        for name, value in getattr(sent, "__dict__", {}).items()
        if name not in names
        and not name.startswith("__")
        and not isinstance(getattr(type(sent), name, None), cached_property)
    }
    if is_pydantic(type(sent)):
        if sent.model_fields_set != arrived.model_fields_set:
            return False
        if not is_same(sent.model_extra, arrived.model_extra):
            return False
        others |= sent.__pydantic_private__ or {}
    return all(is_rebuilt(value, getattr(arrived, n, ABSENT)) for n, value in others.items())


def is_rebuilt(sent: Any, arrived: Any) -> bool:
    """Compares attributes that are not fields. For a lock or the like, the same type will do."""
    kind: Any = type(sent)
    has_content = kind.__eq__ is not object.__eq__ or sent is None or isinstance(sent, Enum)
    return is_same(sent, arrived) if has_content or callable(sent) else kind is type(arrived)


def in_order(items: Iterable[Any]) -> list[Any]:
    """A set's members in an order that does not depend on the process."""
    listed = list(items)
    try:
        if not any(isinstance(item, frozenset | tuple) for item in listed):
            return sorted(listed)
        if all(isinstance(i, tuple) and set(map(type, i)) <= SCALARS for i in listed):
            return sorted(listed)
    except TypeError:
        pass
    return sorted(listed, key=_stable_repr)


def key_text(key: object) -> str:
    text = encode_sorted(key).decode()
    return key if type(key) is str else text.strip('"')


def representative(value: Any) -> Any:
    """The one of all equal numbers, or of all equal instants, that stands for them in a key."""
    if type(value) is float and value.is_integer() and abs(value) < 1e16:
        return int(value)
    if isinstance(value, Decimal) and value.is_finite():
        return Decimal(for_key(value))
    if isinstance(value, datetime) and value.utcoffset() is not None:
        with suppress(OverflowError):  # it is within a day of the first or the last datetime
            return value.astimezone(UTC)
    return value


def for_key(value: Any) -> Any:
    """The value in a form for which `encode_sorted` gives equal values the same text."""
    if isinstance(value, Decimal) and value.is_finite():
        shortest = value.normalize(Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN))
        return format(shortest, "f" if abs(shortest.adjusted()) < 100 else "") if value else "0"
    if isinstance(value, Mapping):
        return {key_text(for_key(key)): for_key(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return [for_key(item) for item in in_order(value)]
    if isinstance(value, list | tuple):
        return [for_key(item) for item in value]
    return for_key(dict(value)) if is_pydantic(type(value)) else representative(value)


def stable_text(value: object) -> str:
    """`format(value)`, but alike for equal values and in every process."""
    value = representative(value)
    if type(value) in SCALARS or not _has_unstable_text(value):
        return format(value)
    if _is_secret(value):
        return _stable_repr(value)
    kind: Any = type(value)
    if kind.__str__ is not object.__str__ and not kind.__str__.__module__.startswith("pydantic"):
        return format(value)  # the class chose its own text
    return _stable_repr(value)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    return list(_fields(value).values())


def _fields(value: Any) -> dict[str, Any]:
    found = {name: getattr(value, name, None) for name in field_names(type(value)) or ()}
    if is_pydantic(type(value)):
        found |= sorted((value.model_extra or {}).items())
    return found


def _is_secret(value: object) -> bool:
    """Every secret prints as the same stars, so its printed text cannot serve as a key."""
    return hasattr(type(value), "get_secret_value")


def _has_unstable_text(value: Any) -> bool:
    if _is_secret(value):
        return True
    if isinstance(value, float | Decimal | datetime):
        return repr(representative(value)) != repr(value)
    members = value.model_extra if is_pydantic(type(value)) else value
    if isinstance(members, set | frozenset | Mapping) and len(members) > 1:
        return True
    return any(_has_unstable_text(part) for part in _parts(value) if type(part) not in SCALARS)


def _stable_repr(value: Any) -> str:
    value = representative(value)
    if not _has_unstable_text(value):
        return repr(value)
    if _is_secret(value):
        return _stable_repr(value.get_secret_value())
    if isinstance(value, Mapping):
        pairs = (f"{_stable_repr(key)}: {_stable_repr(value[key])}" for key in in_order(value))
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(map(_stable_repr, in_order(value))) + "}"
    if fields := _fields(value):
        shown = ", ".join(f"{name}={_stable_repr(item)}" for name, item in fields.items())
        return f"{type(value).__name__}({shown})"
    shown = ", ".join(map(_stable_repr, value))
    return f"({shown})" if isinstance(value, tuple) else f"[{shown}]"
