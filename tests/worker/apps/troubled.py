"""Jobs that meet a shutdown, a closed log, a slow provider or a container's first process."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from jobkeel import App, Depends
from tests.support.marks import ahold, hold, mark

if os.environ.get("PATCH"):
    from gevent import monkey

    monkey.patch_all()
if os.environ.get("CHILDREN_HANG") and "JOBKEEL_CHILD" in os.environ:
    hold("import")
if level := os.environ.get("LEVEL"):
    logging.getLogger("jobkeel").setLevel(level)

app = App()


def run_program():
    with subprocess.Popen(["sleep", "60"]) as program:
        mark("subprocess", subprocess=program.pid)
    mark("ended")
    raise RuntimeError(f"it ended with {program.returncode}")


@app.job(tries=1)
def convert() -> None:
    run_program()


@app.job(tries=1)
async def aconvert() -> None:
    await asyncio.to_thread(run_program)


@app.job(tries=1)
def compute() -> None:
    with ProcessPoolExecutor(1) as pool:
        mark("subprocess", subprocess=pool.submit(os.getpid).result())
        try:
            pool.submit(time.sleep, 60).result()
        finally:
            mark("ended")


@app.job(tries=1)
def fail_by_itself() -> None:
    mark("waiting")
    hold("failure")
    subprocess.run(["false"], check=True)


@app.job(tries=1)
def chatter() -> None:
    print("out" * 10_000)
    print("error", file=sys.stderr)


@app.job(tries=1)
def echo() -> None:
    subprocess.run(["echo", "out"], check=True)


def model():
    mark("loading")
    hold("model")


async def amodel():
    mark("loading")
    try:
        await ahold("model")
    finally:
        mark("left")


@app.job(timeout=0.5, tries=1)
def embed(hang: bool = False, *, _=Depends(model, scope="process")) -> None:
    if hang:
        time.sleep(60)  # the line that hangs


@app.job(timeout=0.5, tries=1)
async def aembed(*, _=Depends(amodel, scope="process")) -> None:
    pass


@app.job(timeout=0.5, tries=1)
async def aclock() -> None:
    """Its timeout shows that the others' would have passed."""
    await ahold("never")


@app.job(tries=1)
def leave_orphans() -> None:
    subprocess.run(["sh", "-c", "true & true & setsid true &"], check=True)


@app.job(tries=1)
def exit_with_seven() -> None:
    os._exit(7)


@app.job(tries=1)
def die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    mark("waiting", unprotected=True)
    hold("never")
