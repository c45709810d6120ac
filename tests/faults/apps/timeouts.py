"""Jobs for test_timeouts.py."""

import contextlib
import os
import subprocess
import threading
import time

from jobkeel import App
from tests.faults.apps.common import (
    add_common_jobs,
    both,
    hold_the_interpreter,
    is_async_wanted,
    started,
)
from tests.support.marks import ahold, hold, mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


def stubborn(name: str = "") -> str:
    started(name)
    if name == "reads":
        os.read(os.pipe()[0], 1)
    while name == "swallows":
        with contextlib.suppress(BaseException):
            time.sleep(60)
    hold_the_interpreter(120)


stubborn, async_stubborn = both(app, stubborn, timeout=0.5, tries=1)


def start_things(name):
    orphan = "setsid sleep 120 >/dev/null 2>&1 & echo $!"
    pids = [
        os.getpid(),  # for its thread
        subprocess.Popen(["sleep", "120"]).pid,
        subprocess.Popen(["sleep", "120"], start_new_session=True, env={}).pid,
        int(subprocess.check_output(orphan, shell=True)),
    ]
    threading.Thread(target=time.sleep, args=(120,)).start()
    mark("things", name=name, pids=pids)


@app.job(tries=1)
def prolific(name: str) -> None:
    start_things(name)
    try:
        hold("never")
    finally:
        mark("cleaned up")


if is_async_wanted():

    @app.job(tries=1)
    async def async_prolific(name: str) -> None:
        start_things(name)
        try:
            await ahold("never")
        finally:
            mark("cleaned up")
