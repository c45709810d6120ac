"""Jobs for test_crashes.py."""

import ctypes
import os
import signal
import subprocess
import time

from jobkeel import App, current
from tests.faults.apps.common import add_common_jobs, both, hold_the_interpreter
from tests.support.marks import folder, hold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job
def slow(name: str) -> None:
    if int(name) % 20 == 0 and not (folder() / name).exists():
        (folder() / name).touch()
        mark("stuck", worker=os.getppid())
        hold("all")


def mixed(name: str = "") -> str:
    if name == "poison":
        ctypes.string_at(0)
    return name


mixed, async_mixed = both(app, mixed, tries=1)


@app.job(tries=1)
def assassin() -> None:
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


@app.job(tries=1)
def neighbour() -> None:
    time.sleep(0.5)


@app.job
def parent(how: str) -> None:
    plain = subprocess.Popen(["sleep", "120"])
    pids = [os.getpid(), plain.pid]
    if how == "crash":
        pids.append(subprocess.Popen(["sleep", "120"], start_new_session=True).pid)
    mark("family", pids=pids)
    os._exit(7) if how == "crash" and current().attempt == 1 else hold_the_interpreter(120)


@app.job(tries=3, backoff=0, timeout=1)
def unlucky() -> None:
    attempt = current().attempt
    if attempt == 2:
        time.sleep(60)
    if attempt == 3:
        os.abort()
    raise KeyError(f"attempt {attempt}")
