"""Keeping a worker's standard streams usable, whatever a job or the log's reader does."""

import io
import sys
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from jobkeel import system


def drop_what_cannot_be_written() -> None:
    """A closed pipe or a full disk loses log lines, and must not make `print` raise."""
    for stream in (sys.stdout, sys.stderr):
        buffer = getattr(stream, "buffer", None)
        file = getattr(buffer, "raw", buffer)
        if isinstance(file, io.FileIO):
            vars(file)["write"] = partial(_write_or_drop, file)


def _write_or_drop(file: io.FileIO, data: Any) -> int:
    with suppress(OSError):
        if (written := io.FileIO.write(file, data)) is not None:
            return written
    return memoryview(data).nbytes


def harden() -> None:
    """In a child: what one job prints or closes must not make the next one's print fail."""
    drop_what_cannot_be_written()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            vars(stream)["detach"] = partial(getattr, stream, "buffer")
            for layer in (stream, stream.buffer):
                vars(layer)["close"] = layer.flush
    Thread(target=system.replace_closed_output, name="jobkeel-output", daemon=True).start()
