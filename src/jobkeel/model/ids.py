"""Ids: 20 characters that sort by time of creation."""

import os
import time
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from itertools import product

# Base 32, by table: the standard library's encoder would take a tenth of an enqueue's time.
_DIGITS = "0123456789abcdefghijklmnopqrstuv"
_PAIRS = ["".join(pair) for pair in product(_DIGITS, repeat=2)]
_DIGIT_OF_BYTE = _DIGITS.encode() * 8


@lru_cache(maxsize=1)
def _leading_digits(number: int) -> str:
    return "".join(_DIGITS[number >> shift & 31] for shift in range(30, -1, -5))


def new_ids() -> Iterator[str]:
    """Yields ids without end. Each 1,024 in a row share a millisecond and 45 random bits."""
    while True:
        moment, noise = time.time_ns() // 1_000_000, os.urandom(9).translate(_DIGIT_OF_BYTE)
        prefix = _leading_digits(moment >> 10) + _PAIRS[moment & 1023] + noise.decode()
        for suffix in _PAIRS:
            yield prefix + suffix


def new_id() -> str:
    return next(new_ids())


def digest(*parts: str) -> str:
    """A user's key as it is stored: short, exactly compared, and not readable."""
    return sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]
