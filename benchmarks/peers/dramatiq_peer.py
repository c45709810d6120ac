"""Dramatiq on Redis or RabbitMQ, with one thread a process and a prefetch of 256."""

import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker

from benchmarks import servers, stopwatch

WORKERS = [servers.module("dramatiq", __name__, "-p", 2, "-t", 1)]
QUEUE = "jobkeel_benchmark_dramatiq"
ON_REDIS = os.environ["BENCH_BACKEND"] == "redis"
if ON_REDIS:
    broker = RedisBroker(url=servers.REDIS)
else:
    broker = RabbitmqBroker(url=servers.RABBITMQ, confirm_delivery=True)
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name=QUEUE)
def noop(number):
    stopwatch.stamp(number)


async def prepare():
    os.environ["dramatiq_queue_prefetch"] = "256"  # noqa: SIM112
    if not ON_REDIS:
        servers.rabbitmq_depth(QUEUE, delete=True)


async def enqueue(number):
    noop.send(number)


async def enqueue_many(numbers):
    for number in numbers:
        noop.send(number)


def unfinished():
    if ON_REDIS:
        return broker.client.hlen(f"dramatiq:{QUEUE}.msgs")
    return servers.rabbitmq_depth(QUEUE)
