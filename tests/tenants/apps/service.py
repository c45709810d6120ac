import os
import signal
import time

from jobkeel import App, Concurrency, Rate
from tests.support.marks import mark

app = App()


@app.job(fair="{tenant}")
def work(tenant: str) -> None:
    mark("work", tenant=tenant)
    time.sleep(0.002)


@app.job(queue="quotas", limits=[Rate("tokens", 10, per=0.3, cost="cost"), Concurrency("all", 5)])
def ask(cost: int) -> None:
    mark("ask", cost=cost)


@app.bulk(size=8, wait=0.1, queue="bulk", tries=1, limits=[Rate("calls", 100)])
def double(numbers: list[int]) -> list[int]:
    mark("double", numbers=numbers)
    if -1 in numbers:
        raise ValueError("negative")
    if -2 in numbers and len(numbers) > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return [2 * number for number in numbers]


@app.job(queue="crowd", fair="{tenant}", limits=[Concurrency("shared", 2)])
def crowded(tenant: int) -> None:
    mark("crowded", tenant=tenant)
    time.sleep(0.005)


@app.job(fair="{tenant}", limits=[Concurrency("tenant:{tenant}", 1)])
def in_order(tenant: int, number: int) -> None:
    mark("in order", tenant=tenant, number=number)
