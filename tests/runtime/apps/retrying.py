import time
from datetime import timedelta

from jobkeel import App, Retry, current
from tests.support.marks import mark

app = App()
ERRORS = {"connection": ConnectionResetError, "key": KeyError}


@app.job(retry_on=ConnectionError, backoff=0)
def picky(*kinds: str) -> None:
    errors = [ERRORS[kind](kind) for kind in kinds]
    raise errors[0] if len(errors) == 1 else ExceptionGroup("several", errors)


@app.job(retry_on=(), fail_on=KeyError, backoff=3600)
def asks(delay: float | None, with_cause: bool = False) -> None:
    if with_cause:
        try:
            raise KeyError("sku")
        except KeyError:
            raise Retry(delay)  # noqa: B904
    raise Retry(delay)


@app.job(retry_on=ConnectionError, timeout=0.1, backoff=0, tries=2)
def hangs() -> None:
    time.sleep(30)


@app.job(retry_on=TimeoutError, timeout=0.1, backoff=0, tries=2)
def hangs_twice() -> None:
    time.sleep(30)


@app.job
def plain(name: str) -> None:
    mark("ran", name=name)


@app.job(delay=timedelta(hours=1), expires=timedelta(hours=2))
def later() -> None:
    pass


@app.job(expires=60, backoff=120)
def fails_once() -> None:
    if current().attempt == 1:
        raise KeyError("not yet")
