"""celery_shop.py, ported by the guide."""

from datetime import UTC, datetime, timedelta

from jobkeel import App, Retry, Skip, current
from tests.support.marks import mark

app = App()
ERRORS = {"connection": ConnectionError, "key": KeyError}


@app.job(tries=1)
def plain(case):
    mark("jobkeel", case=case)
    raise KeyError(case)


@app.job(retry_on=(ConnectionError,), tries=3, backoff=0)
def sync(case, error):
    mark("jobkeel", case=case)
    raise ERRORS[error](case)


@app.job(retry_on=(), tries=4, backoff=180)
def deliver(case, error, works_after):
    mark("jobkeel", case=case)
    try:
        if current().attempt - 1 < works_after:
            raise ERRORS[error](case)
    except ConnectionError as refused:
        raise Retry(0) from refused
    return current().attempt - 1


@app.job(tries=1)
def ignored(case):
    mark("jobkeel", case=case)
    raise Skip("ignored")


@app.job(tries=1)
def invert(number, case):
    mark("jobkeel", case=case)
    return 1 / number


@app.job(tries=1)
def invert_previous(case):
    return invert(current().previous, case)


@app.job(tries=1)
def collect(case):
    mark("jobkeel", case=case)
    return list(current().batch.results())


@app.job(tries=1)
def send_receipt(order, copy=False):
    mark("receipt", order=order, copy=copy)


def chain(number, case):
    return app.chain(invert.bind(number, case), invert_previous.bind(case)).enqueue()


def chord(numbers, case):
    header = [invert.bind(number, case) for number in numbers]
    return app.chain(app.batch(header, then=collect.bind(case))).enqueue()


def start():
    past = datetime.now(UTC) - timedelta(minutes=1)
    ignored.enqueue("ignored")
    return {
        "expired": invert.bind(2, "expired").enqueue(expires=past),
        "plain": plain.enqueue("plain"),
        "listed": sync.enqueue("listed", "connection"),
        "unlisted": sync.enqueue("unlisted", "key"),
        "retried": deliver.enqueue("retried", "connection", 2),
        "gives up": deliver.enqueue("gives up", "connection", 99),
        "not retried": deliver.enqueue("not retried", "key", 99),
        "countdown": invert.bind(2, "countdown").enqueue(delay=0.2),
        "by name": app.call(invert.name, number=4, case="by name").enqueue(),
        "chain": chain(4, "chain"),
        "broken chain": chain(0, "broken chain"),
        "chord": chord((4, 1, 2), "chord"),
        "broken chord": chord((1, 0), "broken chord"),
    }
