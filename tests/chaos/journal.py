"""The log that producers and jobs write for themselves. It owes nothing to the store.

Its times are on the monotonic clock, which a shifted wall clock does not touch.
"""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import DecodeError, json


@cache
def _descriptor():
    path = Path(os.environ["CHAOS_FOLDER"]) / "journal"
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def write(event, **fields):
    entry = {"event": event, "time": time.monotonic(), **fields}
    os.write(_descriptor(), b"\n" + json.encode(entry))  # a kill can cut only its own line


def read(folder):
    entries = []
    for line in (folder / "journal").read_bytes().split(b"\n"):
        with suppress(DecodeError):
            entries.append(json.decode(line))
    return entries
