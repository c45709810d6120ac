"""Jobs that change their process, and jobs that look at it."""

import asyncio
import csv
import decimal
import gc
import importlib
import io
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from os import chdir
from pathlib import Path

from jobkeel import App, Depends
from jobkeel.worker.child import process_parts
from tests.support.marks import ahold, hold, mark

app = App()
decimal.getcontext().prec = 20


def loop_state():
    try:
        return "closed" if asyncio.get_event_loop().is_closed() else "open"
    except RuntimeError:
        return "none"


def describe():
    umask = os.umask(0o022)
    os.umask(umask)
    state = {
        "folder": Path.cwd(),
        "environment": sorted(os.environ.items()),
        "umask": umask,
        "streams": [id(sys.stdin), id(sys.stdout), id(sys.stderr), sys.stdin.closed],
        "lists": [sys.path, sys.argv, warnings.filters],
        "socket": socket.getdefaulttimeout(),
        "locale": locale.setlocale(locale.LC_ALL),
        "recursion": sys.getrecursionlimit(),
        "decimal": decimal.getcontext().prec,
        "logging": logging.root.manager.disable,
        "tracing": [sys.gettrace(), sys.getprofile()],
        "gc": [gc.isenabled(), gc.get_threshold()],
        "zone": time.localtime(0).tm_hour,
        "temporary": tempfile.gettempdir(),
        "handlers": [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGALRM)],
        "mask": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "timer": signal.getitimer(signal.ITIMER_REAL),
        "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "loop": loop_state(),
        "policy": type(asyncio.get_event_loop_policy()),
        "seeded": random.getstate() == random.Random(1).getstate(),
        "output": [sys.stdout.encoding, sys.stdout.errors, sys.stderr.line_buffering],
        "root logger": [logging.root.level, logging.root.handlers, logging.root.isEnabledFor(30)],
        "hooks": [sys.excepthook, sys.unraisablehook, threading.excepthook],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "csv": csv.field_size_limit(),
        "cores": os.sched_getaffinity(0) if sys.platform == "linux" else None,
        "pid": os.getpid(),
    }
    return {name: str(value) for name, value in state.items()}


class OwnPolicy(asyncio.DefaultEventLoopPolicy):
    pass


def change_everything():
    with tempfile.TemporaryDirectory() as folder:
        chdir(folder)
    os.environ["TZ"] = "XYZ-5"
    del os.environ["PATH"]
    time.tzset()
    os.umask(0o777)
    sys.stdin.close()
    sys.stdout.reconfigure(encoding="latin-1", newline="\r\n")
    sys.stderr.reconfigure(line_buffering=False)
    logging.basicConfig(level="CRITICAL", handlers=[logging.NullHandler()], force=True)
    sys.excepthook = sys.unraisablehook = threading.excepthook = print
    multiprocessing.set_start_method("spawn")
    csv.field_size_limit(5)
    if sys.platform == "linux":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    sys.stdout = io.TextIOWrapper(sys.stdout.detach())
    sys.stderr = sys.stdin = io.StringIO()
    sys.path.insert(0, "/nowhere")
    sys.argv = ["other"]
    warnings.simplefilter("error", UserWarning)
    socket.setdefaulttimeout(0.001)
    locale.setlocale(locale.LC_ALL, "C")
    sys.setrecursionlimit(200)
    decimal.getcontext().prec = 2
    logging.disable()
    sys.settrace(lambda *_: None)
    sys.setprofile(lambda *_: None)
    gc.disable()
    gc.set_threshold(5)
    tempfile.tempdir = "/nowhere"
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    signal.alarm(100)
    resource.setrlimit(resource.RLIMIT_NOFILE, (99, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    random.seed(1)
    asyncio.set_event_loop_policy(OwnPolicy())


@app.job
def look() -> dict[str, str]:
    return describe()


@app.job
async def alook() -> dict[str, str]:
    return describe()


@app.job
def litter() -> None:
    change_everything()


@app.job
async def alitter() -> None:
    change_everything()


@app.job
def leave_loop(how: str) -> None:
    if how == "unset":
        asyncio.run(asyncio.sleep(0))
    else:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        loop.close()


def client():
    os.environ["FROM_PROVIDER"] = "kept"


@app.job
def set_up(*, _=Depends(client, scope="process")) -> None:
    os.environ["FROM_JOB"] = "undone"
    sys.path.append("/from-job")
    importlib.import_module("lazy")


@app.job
def patch() -> None:
    from gevent import monkey

    monkey.patch_time()


@app.job
def is_patched() -> bool:
    return time.sleep.__module__ != "time"


@app.job
def lower_priority() -> None:
    os.nice(1)


@app.job
def priority() -> int:
    return os.nice(0)


@app.job
def keep_variable() -> str:
    os.environ["MINE"] = "still here"
    mark("holding")
    hold("variable")
    return os.environ["MINE"]


@app.job
async def akeep_variable() -> str:
    os.environ["MINE"] = "still here"
    mark("holding")
    await ahold("variable")
    return os.environ["MINE"]


@app.job
def wander() -> None:
    os.chdir("/")


@app.job
async def awander() -> None:
    os.chdir("/")


@app.job
def glance_agrees_with_the_parts() -> bool:
    of_process = [*process_parts.of_process(), process_parts.loop_policy()]
    of_thread = [*process_parts.of_thread(), process_parts.thread_loop()]
    litter()
    reads = [part.read() for part in of_process + of_thread if not part.setters]
    return process_parts.at_a_glance() == reads


@app.job
def use_loop(leave_task: bool) -> int:
    """Return how many tasks the thread's loop had before."""
    loop = asyncio.get_event_loop_policy().get_event_loop() if has_loop() else new_loop()
    found = len(asyncio.all_tasks(loop))
    if leave_task:
        left_tasks.append(loop.create_task(asyncio.sleep(60)))
    return found


left_tasks = []


def has_loop():
    return asyncio.get_event_loop_policy()._local._loop is not None


def new_loop():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop
