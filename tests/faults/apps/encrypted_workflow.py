"""Jobs for test_workflows.py."""

from contextlib import contextmanager

from jobkeel import App, Concurrency, Fail, current
from tests.support.marks import mark

app = App()


@contextmanager
def around(job):
    mark("middleware", name=job.name)
    yield


KEYS = {"unique": "{card}", "limits": [Concurrency("card:{card}")]}


@app.job(encrypt=True, name="charge", middleware=[around], **KEYS)
def charge(card: str) -> str:
    current().progress(0.5, card)
    return card[::-1]


@app.job(encrypt=True, name="refuse", tries=2, backoff=0)
def refuse(card: str) -> None:
    raise ValueError(card + current().previous)


@app.job(encrypt=True, name="apologise")
def apologise(card: str) -> bool:
    return current().failure.args["card"] == card


@refuse.on_failure
def careless(failed):
    raise Fail(failed.args["card"])


for kind in ("started", "succeeded", "retrying", "failed"):
    app.on(kind)(lambda event: mark("event", kind=event.kind, name=event.name))
