"""Jobs for test_misbehaviour.py."""

import asyncio
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import time

from jobkeel import App, Release, Skip
from tests.faults.apps.common import add_common_jobs, both, started

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class Hollow(Release):
    def __init__(self):
        pass


ERRORS = {
    "SystemExit": lambda: SystemExit(0),
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "CancelledError": asyncio.CancelledError,
    "BaseException": BaseException,
    "MemoryError": MemoryError,
    "BaseExceptionGroup": lambda: BaseExceptionGroup("many", [SystemExit(), ValueError()]),
    "Unprintable": Unprintable,
    "ValueError": lambda: ValueError("\0 \ud800 \x1b[2J\n" * 500_000),
    "AttributeError": Hollow,
}


def raising(name: str = "") -> str:
    started(name)
    raise ERRORS[name]()


raising, async_raising = both(app, raising, tries=2, backoff=0)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = []
    value.append(value)
    return value


RESULTS = {
    "object": object,
    "too large": lambda: "x" * 2**21,
    "too deep": lambda: nested(5000),
    "cyclic": cyclic,
    "surrogate": lambda: "\ud800",
    "generator": lambda: (n for n in range(3)),
}


@app.job(backoff=0)
def returning(name: str):
    started(name)
    return RESULTS[name]()


@app.job
def awkward() -> str:
    raise Skip("\0 \ud800")


@app.job
def large() -> str:
    return "\0\n" * 100_000


def square(number):
    return number * number


def meddling(name: str = "") -> str:
    started(name)
    if name == "prints":
        print('["R", 0]\n\0\ud800' * 1000)
        os.write(1, bytes(range(256)))
    elif name == "closes":
        io.TextIOWrapper(sys.stdout.buffer).close()
        sys.stdout.close()
        sys.stderr.close()
    elif name == "reads":
        return sys.stdin.read()
    elif name == "forks":
        if not (copy := os.fork()):
            return "the copy"
        return str(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    elif name == "forks and exits":
        if not (copy := os.fork()):
            sys.exit(3)
        return str(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    elif name == "terminates its forks":
        for _ in range(30):
            if not (copy := os.fork()):
                time.sleep(120)
            os.kill(copy, signal.SIGTERM)
            os.waitpid(copy, 0)
    elif name == "pool":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return str(sum(pool.map(square, range(4))))
    elif name == "signals":
        os.killpg(0, signal.SIGTERM)
    elif name == "terminates":
        sleeper = subprocess.Popen(["sleep", "120"])
        sleeper.terminate()
        return str(sleeper.wait())
    print("after", name, file=sys.stderr if name == "last" else sys.stdout)
    return name


meddling, async_meddling = both(app, meddling, tries=1)
