"""The log that producers and jobs write for themselves. It owes nothing to the store.

Its times are on the monotonic clock, which a shifted wall clock does not touch.
"""

import os
import re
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


def _tail(folder, size):
    with (folder / "journal").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read()


def run_with_time_left(folder, worker):
    """The id and attempt of a run on this worker that will last a while yet."""
    pattern = rb'"id":"(\w+)","attempt":(\d+),"worker":%d,"until":([\d.]+)}' % worker
    for job, attempt, until in re.findall(pattern, _tail(folder, 100_000)):
        if float(until) > time.monotonic() + 0.5:
            return job, int(attempt)
    return None


def has_run_again(folder, job, attempt):
    return b'"id":"%s","attempt":%d,' % (job, attempt + 1) in _tail(folder, 2_000_000)


def read(folder):
    entries = []
    for line in (folder / "journal").read_bytes().split(b"\n"):
        with suppress(DecodeError):
            entries.append(json.decode(line))
    return entries
