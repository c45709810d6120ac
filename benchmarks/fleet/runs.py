"""A file in which jobs note their runs, so that no figure rests on the store's word."""

import os
import struct
import time
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from benchmarks.servers import FOLDER

PATH = FOLDER / "fleet-runs"
LAYOUT = struct.Struct("3d")


class Run(NamedTuple):
    value: float  # the job's argument
    began: float
    ended: float


@cache
def _descriptor():
    return os.open(PATH, os.O_WRONLY | os.O_APPEND)


def note(value, began):
    os.write(_descriptor(), LAYOUT.pack(value, began, time.time()))


def clear():
    PATH.write_bytes(b"")


def count():
    return PATH.stat().st_size // LAYOUT.size


def read():
    size = count() * LAYOUT.size
    return list(map(Run._make, LAYOUT.iter_unpack(PATH.read_bytes()[:size])))


def most_at_once():
    steps = [step for run in read() for step in ((run.began, 1), (run.ended, -1))]
    return max(accumulate(change for _, change in sorted(steps)), default=0)
