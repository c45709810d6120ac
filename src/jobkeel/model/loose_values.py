"""Values whose sender has no annotation for them: signals and checkpoints."""

from functools import lru_cache, reduce
from operator import or_
from typing import Any

from msgspec import Raw

from jobkeel.errors import InvalidArguments
from jobkeel.model.codec import Codec, Unstorable, too_large
from jobkeel.model.values.plain import is_plain_json
from jobkeel.model.values.shapes import MISFIT

_codec = lru_cache(maxsize=256)(Codec)


def _annotation(value: Any) -> Any:
    if is_plain_json(value):
        return Any
    kind = type(value)
    if kind is tuple:
        return kind[tuple(map(_annotation, value))]
    if kind in (list, set, frozenset):
        return kind[_either(value)]
    return kind[_either(value), _either(value.values())] if kind is dict else kind


def _either(values: Any) -> Any:
    kinds = [
        _annotation(each) if type(each) in (list, tuple, dict) else type(each) for each in values
    ]
    return reduce(or_, dict.fromkeys(kinds)) if kinds else Any


def encode(value: object, what: str, max_size: int, *, secret: bool) -> bytes:
    """It is checked against its own type. `Raw` is JSON that a command or a request gave."""
    try:
        if isinstance(value, Raw):
            if len(value) > max_size:
                raise Unstorable(too_large(len(value), max_size))
            return bytes(value)
        return _codec(_annotation(value)).encode(value, max_size, secret=secret)
    except Unstorable as error:
        raise InvalidArguments(f"{what} {error}") from None
    except (TypeError, RecursionError) as error:
        raise InvalidArguments(f"{what} cannot be stored: {error}") from None


def decode(data: bytes | Raw, annotation: Any, what: str, cure: str) -> Any:
    codec = _codec(annotation)
    try:
        return codec.decode(data)
    except MISFIT as error:
        raise InvalidArguments(f"{what} does not fit its type: {error}. {cure}") from None
