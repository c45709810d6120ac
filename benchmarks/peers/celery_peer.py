"""Celery on RabbitMQ: two solo workers, late acknowledgements, no results, a prefetch of 128."""

from celery import Celery, group

from benchmarks import servers, stopwatch

QUEUE = "jobkeel_benchmark_celery"
app = Celery("benchmark", broker=servers.RABBITMQ)
app.conf.update(
    task_default_queue=QUEUE,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=128,
    worker_enable_remote_control=False,
    broker_transport_options={"confirm_publish": True},
)
QUIET = ("-l", "WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat")
WORKERS = [
    servers.module(
        "celery", "-A", __name__, "worker", "-P", "solo", "-n", f"w{n}@localhost", *QUIET
    )
    for n in (1, 2)
]


@app.task(name="noop")
def noop(number):
    stopwatch.stamp(number)


async def prepare():
    servers.rabbitmq_depth(QUEUE, delete=True)


async def enqueue(number):
    noop.delay(number)


async def enqueue_many(numbers):
    """Its fastest way, which does not wait for confirms."""
    with app.connection_for_write(transport_options={"confirm_publish": False}) as connection:
        group([noop.s(n) for n in numbers]).apply_async(producer=app.amqp.Producer(connection))


def unfinished():
    return servers.rabbitmq_depth(QUEUE)
