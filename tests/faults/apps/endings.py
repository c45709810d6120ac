"""Jobs for test_workflows.py."""

import os
import signal

from jobkeel import App, Concurrency, Release, Skip
from tests.support.marks import hold, mark

app = App()


@app.job
def callback(occasion: str) -> None:
    mark(occasion)


CALLBACKS = {name: callback.bind(name) for name in ("then", "catch", "finally_")}

OPTIONS = {"unique": "{way}", "limits": [Concurrency("{way}")], "backoff": 0}


def act(way: str) -> None:
    if way == "fail":
        raise ValueError(way)
    if way == "skip":
        raise Skip
    if way == "expire":
        raise Release(7200)
    if way == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if way in ("time out", "stop"):
        mark(way)
        hold("never")


member = app.job(act, name="member", tries=2, retry_for=3600, **OPTIONS)
brief = app.job(act, name="brief", tries=1, timeout=0.2, **OPTIONS)


@app.job
def after(way: str) -> None: ...


@app.on_failure
def note_failure(failed):
    mark("hook", way=failed.tags[0], error=failed.error.type)
