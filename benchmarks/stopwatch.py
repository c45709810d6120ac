"""Times that jobs write to shared memory, so that measuring costs no server anything.

Each worker process waits at a gate on its first job. That keeps start-up out of a drain's time.
"""

import mmap
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache

from benchmarks.servers import FOLDER

SLOTS = 50_000
FILE = FOLDER / "stopwatch"


@cache
def slots():
    """Slot 0 is the gate. Each other slot holds when the job of that number started."""
    with FILE.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def reset():
    FOLDER.mkdir(exist_ok=True)
    FILE.write_bytes(bytes(8 * SLOTS))
    for path in FOLDER.glob("waiting-*"):
        path.unlink()


def stamp(number):
    """A job's whole body. Number 0 passes the gate, and leaves no time."""
    times = slots()
    if not times[0]:
        (FOLDER / f"waiting-{os.getpid()}").touch()
        wait_for(lambda: times[0], pause=0.001)
    if number:
        times[number] = time.monotonic()


def wait_for(condition, timeout=150, pause=0.01):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"See {FOLDER / 'workers.log'}")
        time.sleep(pause)
    return value


def open_gate(processes):
    wait_for(lambda: len(list(FOLDER.glob("waiting-*"))) >= processes, timeout=60)
    opened = slots()[0] = time.monotonic()
    return opened


@contextmanager
def running(commands):
    """Start workers, and give a function that lists them with all their children."""
    import psutil

    with (FOLDER / "workers.log").open("w") as log:
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        started = [subprocess.Popen(command, **options) for command in commands]
    roots = [psutil.Process(process.pid) for process in started]
    try:
        yield lambda: roots + [child for root in roots for child in root.children(recursive=True)]
    finally:
        for process in started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def megabytes(processes):
    """Proportional set size, which counts shared pages once."""
    return sum(process.memory_full_info().pss for process in processes) / 2**20
