"""The jobs. Each run writes down its start and its end, and returns a value that only it has."""

import asyncio
import os
import time
from contextlib import contextmanager

from jobkeel import App, Concurrency, Fail, Rate, current
from tests.chaos import durable, features, journal, tenants
from tests.chaos.terms import RATE, RATE_WINDOW, SIDE, SLOTS, TICK

KEEP = float(os.environ["CHAOS_KEEP"])


class Workload(App):
    """An App whose jobs are all kept for as long as the run says."""

    def job(self, *function, **options):
        return super().job(*function, **{"keep": KEEP, **options})

    def bulk(self, **options):
        return super().bulk(keep=KEEP, **options)


app = Workload(connections={SIDE: url} if (url := os.environ["CHAOS_SIDE"]) else {})
features.define(app)
DURABLE_JOBS = durable.define(app)


@contextmanager
def run(**facts):
    context = current()
    which = {"id": context.id, "attempt": context.attempt}
    value = os.urandom(6).hex()
    journal.write("start", **which, worker=os.getppid(), **facts)
    try:
        yield value
    except Exception:
        journal.write("raise", **which)
        raise
    journal.write("end", **which, value=value)


fair, costed, bulk = tenants.define(app, run)


@app.job(name="plain")
def plain(label: str) -> str:
    with run() as value:
        return value


@app.job(name="slow")
def slow(label: str, seconds: float) -> str:
    with run() as value:
        time.sleep(seconds)
        return value


@app.job(name="waiting")
async def waiting(label: str, seconds: float) -> str:
    with run(until=time.monotonic() + seconds) as value:
        await asyncio.sleep(seconds)
        return value


@app.job(name="flaky", backoff=0.1)
def flaky(label: str) -> str:
    with run() as value:
        if current().attempt == 1:
            raise ValueError("the first run fails")
        return value


@app.job(name="doomed")
def doomed(label: str) -> str:
    with run():
        raise Fail("every run fails")


@app.job(name="unique", unique="{key}")
def unique(label: str, key: int) -> str:
    with run() as value:
        time.sleep(0.02)
        return value


@app.job(name="limited", limits=[Concurrency("slots", SLOTS)])
def limited(label: str, steps: int) -> str:
    with run() as value:
        for _ in range(steps):
            time.sleep(0.02)
            # A run that is killed cannot say when, so it says for how long it surely lived.
            journal.write("alive", id=current().id, attempt=current().attempt)
        return value


@app.job(name="in_turn", limits=[Concurrency("turns:{key}")])
def in_turn(label: str, key: int) -> str:
    with run() as value:
        time.sleep(0.01)
        return value


@app.job(name="large", backoff=0.1)
def large(label: str, padding: str) -> str:
    """Its argument, its first run's error and its result are too large for its record."""
    with run() as value:
        if current().attempt == 1:
            raise ValueError(padding)
        return value.ljust(len(padding))


@app.job(name="throttled", limits=[Rate("rate", 10 * RATE, per=RATE_WINDOW)])
def throttled(label: str) -> str:
    """The cluster overrides its count with RATE, as an operator would."""
    with run() as value:
        return value


@app.job(name="step")
def step(label: str) -> str:
    with run(previous=current().previous) as value:
        return value


@app.job(name="callback")
def callback(unit: str, occasion: str) -> str:
    with run() as value:
        return value


@app.job(name="stored_tick")
def stored_tick() -> str:
    with run() as value:
        return value


@app.job(name="ticking")
def ticking() -> str:
    with run() as value:
        return value


if "CHAOS_LAST_WORKER" not in os.environ:
    app.schedule(TICK, ticking.bind(), missed="all")
