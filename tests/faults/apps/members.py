"""Jobs for test_workflows.py."""

import os

from jobkeel import App, current
from tests.support.marks import folder, hold, mark

app = App()


@app.job
def callback(occasion: str) -> None:
    mark(occasion)


CALLBACKS = {name: callback.bind(name) for name in ("then", "catch", "finally_")}


@app.job(tries=1)
def member(n: int) -> int:
    if n % 100 == 50 and not (folder() / f"released-{n}").exists():
        mark("held", n=n, worker=os.getppid())
        hold(n)
    if n == 7 and not (folder() / "released-mended").exists():
        raise ValueError
    return n


@app.job
def child(n: int) -> None:
    assert current().previous == n
