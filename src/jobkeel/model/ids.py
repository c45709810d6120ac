"""Ids: 20 characters that sort by time of creation."""

import os
import time
from collections.abc import Iterator
from hashlib import sha256
from itertools import product

_PAIRS = ["".join(pair) for pair in product("0123456789abcdefghijklmnopqrstuv", repeat=2)]
_SHIFTS = tuple(range(80, -1, -10))


def new_ids() -> Iterator[str]:
    """Endless ids. A run of 1,024 shares its millisecond and its 45 random bits."""
    while True:
        number = (time.time_ns() // 1_000_000) << 45 | int.from_bytes(os.urandom(6)) >> 3
        # Base 32, by table: the standard library's encoder would be a tenth of an enqueue.
        prefix = "".join([_PAIRS[number >> shift & 1023] for shift in _SHIFTS])
        for suffix in _PAIRS:
            yield prefix + suffix


def new_id() -> str:
    return next(new_ids())


def digest(*parts: str) -> str:
    """A user's key as it is stored: short, exactly compared, and not readable."""
    return sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]
