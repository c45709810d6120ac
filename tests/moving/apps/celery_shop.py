"""A typical Celery project. ported_shop.py is the same, ported by the guide."""

import os
from datetime import UTC, datetime, timedelta

from celery import Celery, chord
from celery.exceptions import Ignore

from tests.support.marks import mark

app = Celery(broker=os.environ["CELERY_BROKER_URL"], backend=os.environ["CELERY_BROKER_URL"])
ERRORS = {"connection": ConnectionError, "key": KeyError}


@app.task
def plain(case):
    mark("celery", case=case)
    raise KeyError(case)


@app.task(autoretry_for=(ConnectionError,), max_retries=2, default_retry_delay=0)
def sync(case, error):
    mark("celery", case=case)
    raise ERRORS[error](case)


@app.task(bind=True)
def deliver(self, case, error, works_after):
    mark("celery", case=case)
    try:
        if self.request.retries < works_after:
            raise ERRORS[error](case)
    except ConnectionError as refused:
        raise self.retry(countdown=0, exc=refused) from refused
    return self.request.retries


@app.task
def ignored(case):
    mark("celery", case=case)
    raise Ignore


@app.task
def invert(number, case):
    mark("celery", case=case)
    return 1 / number


@app.task
def collect(results, case):
    mark("celery", case=case)
    return results


@app.task(name="shop.send_receipt")
def send_receipt(order, copy=False):
    mark("celery", case="receipt")


def outcomes():
    past = datetime.now(UTC) - timedelta(minutes=1)
    ignored.delay("ignored")
    started = {
        "expired": invert.s(2, "expired").apply_async(expires=past),
        "plain": plain.delay("plain"),
        "listed": sync.delay("listed", "connection"),
        "unlisted": sync.delay("unlisted", "key"),
        "retried": deliver.delay("retried", "connection", 2),
        "gives up": deliver.delay("gives up", "connection", 99),
        "not retried": deliver.delay("not retried", "key", 99),
        "countdown": invert.s(2, "countdown").apply_async(countdown=0.2),
        "by name": app.send_task(invert.name, kwargs={"number": 4, "case": "by name"}),
        "chain": (invert.s(4, "chain") | invert.s("chain")).delay(),
        "broken chain": (invert.s(0, "broken chain") | invert.s("broken chain")).delay(),
        "chord": chord(invert.s(n, "chord") for n in (4, 1, 2))(collect.s("chord")),
        "broken chord": chord(invert.s(n, "broken chord") for n in (1, 0))(
            collect.s("broken chord")
        ),
    }
    for case, result in started.items():
        try:
            mark("outcome", case=case, value=result.get(timeout=90))
        except Exception as error:
            mark("outcome", case=case, value=type(error).__name__)


def leave_receipts():
    """One is sent twice, as a broker may deliver it twice."""
    for _ in range(2):
        send_receipt.apply_async((7,), {"copy": True}, task_id="task-7", countdown=1)
    send_receipt.apply_async((8,), task_id="task-8", countdown=1)
