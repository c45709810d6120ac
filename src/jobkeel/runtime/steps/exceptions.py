"""Keeping an exception as JSON. Only a class that is loaded already is ever made again."""

import sys
from contextlib import suppress
from operator import attrgetter
from typing import Any

from msgspec import Raw, Struct, json

from jobkeel.errors import JobFailed
from jobkeel.model.values.plain import is_plain_json

LARGEST = 16_000  # bytes


class _Kept(Struct, array_like=True):
    module: str
    name: str
    text: str
    args: list[Any]
    attributes: dict[str, Any]


def dump(error: Exception) -> bytes:
    """JSON's null, if the exception holds what JSON cannot."""
    with suppress(Exception):
        # The arguments that OSError gives here include its file name.
        args = list(error.__reduce__()[1] if isinstance(error, OSError) else error.args)
        attributes = {} if isinstance(error, JobFailed) else dict(vars(error))
        if is_plain_json(args) and is_plain_json(attributes):
            kind = type(error)
            kept = _Kept(kind.__module__, kind.__qualname__, str(error), args, attributes)
            if len(data := json.encode(kept)) <= LARGEST:
                return data
    return b"null"


def load(data: bytes | Raw) -> Exception | None:
    with suppress(Exception):
        kept = json.decode(data, type=_Kept)
        kind = attrgetter(kept.name)(sys.modules[kept.module])
        if issubclass(kind, Exception):
            # Not every constructor takes the exception's own `args`.
            error: Exception = kind.__new__(kind, *kept.args)
            if issubclass(kind, OSError):
                OSError.__init__(error, *kept.args)
            else:
                error.args = tuple(kept.args)
            vars(error).update(kept.attributes)
            if str(error) == kept.text:
                return error
    return None
