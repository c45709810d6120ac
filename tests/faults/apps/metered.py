"""Its workers write down the rows and bytes of each call to the store, and each conflict."""

import sys
import time

from msgspec import msgpack

from jobkeel import App, Concurrency, Conflict, Rate, current
from tests.support.marks import hold, mark

app = App()
READS = ["jobs", "cells", "lane", "search", "claim", "expired", "heads", "ready_heads"]
READS += ["rank_heads", "scan_cells", "due_cells"]


@app.job(limits=[Concurrency("slots", 6)])
def limited(n: int) -> None:
    mark("change", by=+1)
    time.sleep(0.005)
    mark("change", by=-1)


@app.job(limits=[Rate("rate", 100, per=0.5)])
def throttled(n: int) -> None:
    mark("throttled")


@app.job
def plain(n: int) -> None:
    time.sleep(0.002)


@app.job(keep=0.1)
def large(text: str) -> int:
    return len(text)


@app.job
def reporting(text: str) -> None:
    mark("reporting")
    hold("report")
    current().progress(0.5)
    hold("for ever")


def meter(store, name):
    read = getattr(store, name)

    def metered(*args, **kwargs):
        found = read(*args, **kwargs)
        if found:
            mark("read", method=name, rows=len(found), bytes=len(msgpack.encode(found)))
        return found

    setattr(store, name, metered)


if "work" in sys.argv:
    store = app.connection().store
    commit = store.commit

    def metered_commit(changes):
        written = [changes.added, [new for _, new in changes.replaced], changes.new_cells]
        mark("commit", bytes=len(msgpack.encode(written)))
        try:
            commit(changes)
        except Conflict:
            mark("conflict")
            raise

    store.commit = metered_commit
    for name in READS:
        meter(store, name)
