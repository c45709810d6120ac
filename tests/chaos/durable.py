"""Jobs that save steps, sleep, receive signals and gather children, and write down all of it.

A child sends its parent's signals, so no wait needs a timeout that would hide a lost wake-up.
"""

import asyncio
import os
import random
import time
from contextlib import suppress

from jobkeel import SignalTimeout, WrongState, current
from jobkeel.errors import StoreError
from tests.chaos import journal
from tests.chaos.terms import CHILDREN, NAP, SIGNALS, STEPS


def note(event, **facts):
    context = current()
    journal.write(event, durable=context.id, attempt=context.attempt, **facts)


def begin_step(number):
    """Return a value that only this run of the step has. One step's is too large for its entry."""
    value = os.urandom(6).hex()
    note("step", number=number, value=value)
    return value.ljust(5000 if number == 1 else 0)


def saved(number, value):
    note("saved", number=number, value=value.strip())


def define(app):
    """Put the jobs on the App, and return those that a producer enqueues."""

    @app.step
    def work(number: int) -> str:
        value = begin_step(number)
        time.sleep(0.01)
        return value

    @app.step
    async def awork(number: int) -> str:
        value = begin_step(number)
        await asyncio.sleep(0.05)
        return value

    @app.job(name="durable.child", tries=1)
    def child(number: int) -> str:
        return f"{number} {os.urandom(6).hex()}"

    @app.job(name="durable.sender", tries=1)
    async def sender(parent: str) -> None:
        number = 0
        with suppress(WrongState):  # the parent has ended too soon, which the checker finds
            while number < SIGNALS:
                await asyncio.sleep(random.uniform(0, 0.2))
                with suppress(StoreError):
                    await app.asignal(parent, "number", number, key=str(number))
                    number += 1

    @app.job(name="durable.sync", tries=1)
    def in_sync_code() -> list[str]:
        job = current()
        for number in range(STEPS - 1):
            saved(number, work(number))
        note("sleeps")
        job.sleep(NAP)
        note("woke")
        sending = job.start(sender.bind(job.id))
        for place in range(SIGNALS):
            note("received", place=place, value=job.receive("number", int))
        saved(STEPS - 1, work(STEPS - 1))
        job.run(sending)
        return job.gather(map(child.bind, range(CHILDREN)))

    @app.job(name="durable.async", tries=1)
    async def in_async_code() -> list[str]:
        job, place = current(), 0
        sending = await job.astart(sender.bind(job.id))
        for number in range(STEPS - 1):
            saved(number, await awork(number))
        while place < SIGNALS:
            with suppress(SignalTimeout):  # signals race with this timeout
                value = await job.areceive("number", int, timeout=0.1 if place else None)
                note("received", place=place, value=value)
                place += 1
        note("sleeps")
        await job.asleep(NAP)
        note("woke")
        results = await job.agather(map(child.bind, range(CHILDREN)))
        saved(STEPS - 1, await awork(STEPS - 1))
        await job.arun(sending)
        return results

    return in_sync_code, in_async_code
