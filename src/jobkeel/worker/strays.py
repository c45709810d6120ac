"""Finding what a child's jobs started, after it has left their process group and its parent."""

import os
import signal
from contextlib import suppress
from pathlib import Path

VARIABLE = "JOBKEEL_CHILD"


def new_mark() -> str:
    return f"jobkeel-child-{os.urandom(8).hex()}"


def kill_marked(mark: str) -> None:
    """A program inherits the mark in its environment, and a fork in its command line."""
    killed: set[int] = set()
    while found := _marked(mark.encode()) - killed:  # one may have started another meanwhile
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def _marked(mark: bytes) -> set[int]:
    found = set()
    signs = {"environ": b"%s=%s" % (VARIABLE.encode(), mark), "cmdline": b"main('%s')\0" % mark}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(sign in (process / name).read_bytes() for name, sign in signs.items()):
                found.add(int(process.name))
    return found
