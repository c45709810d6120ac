"""Jobs for workers that start on demand. Variables named TEST_* choose what else it does."""

import json
import os
import signal

from jobkeel import App
from jobkeel.spawn.lock import SpawnLock
from tests.support.marks import hold, mark

app = App()

VERSION = "first"


@app.job
def version() -> str:
    return VERSION


@app.job
def held(name: str) -> None:
    mark("start", name=name, worker=os.getppid())
    hold(name)


@app.job
def parent() -> str:
    return version.enqueue().id


@app.job
def shout(size: int) -> None:
    print("x" * size)


def enqueue_from_four_processes():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.fork()
    os.fork()
    held.enqueue("a")
    mark("enqueued")
    signal.pause()


def hold_before_leaving(lock, leave=SpawnLock.release):
    mark("leaving")
    hold("exit")
    leave(lock)


if setting := os.environ.get("TEST_SPAWN"):
    app.spawn = json.loads(setting)
if cron := os.environ.get("TEST_SCHEDULE"):
    app.schedule(cron, version.bind())
if "JOBKEEL_SPAWNED" in os.environ:
    if os.environ.get("TEST_HOLD_AT") == "import":
        hold("import")
    if os.environ.get("TEST_HOLD_AT") == "exit":
        SpawnLock.release = hold_before_leaving
