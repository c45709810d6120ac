"""Dramatiq on Redis, with one thread a process and a prefetch of 256."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks import servers, stopwatch

WORKERS = [servers.module("dramatiq", __name__, "-p", 2, "-t", 1)]
broker = RedisBroker(url=servers.REDIS)
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="benchmark")
def noop(number):
    stopwatch.stamp(number)


async def prepare():
    os.environ["dramatiq_queue_prefetch"] = "256"  # noqa: SIM112


async def enqueue(number):
    noop.send(number)


async def enqueue_many(numbers):
    for number in numbers:
        noop.send(number)


def unfinished():
    return broker.client.hlen("dramatiq:benchmark.msgs")
