"""Faults of the worker's own threads, and jobs that only a newer deploy can run."""

import sys

from jobkeel import App
from tests.support.extensions import BeforeCommit
from tests.support.marks import mark

app = App()
exits = [SystemExit("from the claim")]


@app.job
def echo(text: str = "") -> str:
    return text


def faulty_finisher(unit):
    if any(bytes(job.result) == b'"bug"' for job in unit.after.values()):
        raise ZeroDivisionError("in our own code")


@app.on("succeeded")
def interrupted_listener(event):
    raise KeyboardInterrupt("from a listener")


if "work" in sys.argv:
    store = app.connection().store
    ready_heads = store.ready_heads

    def exit_once(*args, **kwargs):
        if exits:
            raise exits.pop()
        mark("look")
        return ready_heads(*args, **kwargs)

    store.ready_heads = exit_once
    app.connection().extensions.append(BeforeCommit(faulty_finisher))
