import asyncio
import os
import signal

from jobkeel import App, Concurrency, SignalTimeout, current
from tests.support.marks import ahold, hold, mark
from tests.support.waiting import wait_until

app = App()


@app.step
def stage(job: str, n: int, size: int = 0) -> str:
    mark("stage", job=job, n=n)
    if n == 1 and job == "stopped":
        wait_until(lambda: current().stopping, timeout=90)
    elif n == 1:
        hold(job)
    return str(n) * (1 + size)


@app.job(tries=1)
def staged(name: str) -> list[int]:
    return [len(stage(name, n, 5000 * n)) for n in range(3)]


@app.step
def first_run_only() -> None:
    if current().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@app.job(tries=1)
def picky() -> str:
    try:
        refuse()
    except KeyError as error:
        first_run_only()
        return repr(error)
    return "the other path"


@app.step
def refuse() -> None:
    mark("refuse")
    if current().attempt == 1:
        raise KeyError("no")


@app.job(tries=5)
def drifting() -> None:
    """After its crash, it has a new first step, and calls a saved one with another argument."""
    if current().attempt > 1:
        shout("new")
    stage("drifting", 0)
    stage("drifting", 1 + current().attempt)
    first_run_only()


@app.step
def stumble(n: int) -> None:
    mark("stumble", n=n)
    if current().attempt == n:
        raise ValueError(n)


@app.job(tries=2, backoff=0)
def stumbling() -> None:
    for n in (1, 2, 3):
        stumble(n)


@app.job(tries=1, unique=True, limits=[Concurrency("one")])
async def hibernating() -> None:
    await current().asleep(86400)


@app.job(tries=1, timeout=20, limits=[Concurrency("one")])
async def listener(count: int) -> list[int]:
    job, got = current(), []
    await job.asleep(0.05)
    while len(got) < count:
        try:
            got.append(await job.areceive("number", int, timeout=0.05))
        except SignalTimeout:
            await job.asleep(0.05)
    return got


@app.job
async def square(n: int) -> int:
    mark("square", n=n)
    if n < 0:
        await ahold("never")
    await asyncio.sleep(0)
    return n * n


@app.job(tries=1)
async def squares(numbers: list[int]) -> int:
    return sum(await current().agather(map(square.bind, numbers)))


@app.job
def echo(text: str) -> str:
    return text


@app.step
def shout(text: str) -> str:
    return text.upper()


@app.job(encrypt=True)
def secretive(text: str) -> str:
    job = current()
    job.save(text)
    return job.run(echo.bind(shout(text))) + job.receive("more", str)
