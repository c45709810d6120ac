"""Each kind of the app's code that a supervisor runs, stuck until the test releases it."""

import logging
import sys
import threading
from datetime import timedelta, tzinfo

from jobkeel import App, Concurrency
from jobkeel.engine.extension import AfterCommit
from tests.support.marks import hold, mark

app = App()


def stuck(name, answer=None):
    if threading.current_thread() is not threading.main_thread():
        mark(name)
        hold(name)
    return answer


@app.job
def quick() -> None: ...


@app.job(backoff=lambda failures: stuck("backoff", 1000 * failures))
def slow_backoff() -> None:
    raise ValueError


@app.job(backoff=lambda failures: stuck("for ever"))
def endless_backoff() -> None:
    raise ValueError


@app.job(tries=1)
def hooked() -> None:
    raise ValueError


@hooked.on_failure
@app.job(limits=[Concurrency(lambda: stuck("hook key", "pager"), 1)])
def page(info) -> None:
    mark("paged")


@app.job
def tick() -> None:
    mark("tick")


class StuckZone(tzinfo):
    def utcoffset(self, moment):
        return stuck("zone", timedelta(hours=1))

    def dst(self, moment):
        return timedelta(0)

    def tzname(self, moment):
        return "Stuck"


app.schedule("0 0 29 2 *", tick.bind(), tz=StuckZone())
app.schedule(0.5, tick.bind())


@app.on("succeeded")
def slow_listener(event):
    stuck("listener")


@app.on("succeeded")
def other_listener(event):
    mark("heard", id=event.id)


class StuckHandler(logging.Handler):
    def emit(self, record):
        if "An observer failed" in record.getMessage():
            stuck("handler")


def failing_observer(unit):
    if any(job.name == quick.name and job.finished for job in unit.after.values()):
        raise ZeroDivisionError


if "work" in sys.argv:
    logging.getLogger().addHandler(StuckHandler())
    app.connection().extensions.append(AfterCommit(failing_observer))
