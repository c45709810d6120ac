"""The fleet's jobs. Workers import `app`."""

import time

from benchmarks.fleet import runs
from benchmarks.fleet.settings import Settings
from jobkeel import App, Concurrency, Rate


def define(app, settings):
    def sleep(number: int) -> None:
        began = time.time()
        time.sleep(settings.job_ms / 1000)
        runs.note(number, began)

    def instant(value: float) -> None:
        runs.note(value, time.time())

    def carry(text: str) -> None:
        runs.note(len(text), time.time())

    def idle(tenant: int) -> None: ...

    app.job(sleep, name="plain")
    app.job(sleep, name="limited", limits=[Concurrency("fleet", settings.limit)])
    app.job(sleep, name="rated", limits=[Rate("fleet", settings.rate, per=1)])
    app.job(carry, name="carry")
    app.job(instant, name="instant")
    for number in range(settings.names):
        app.job(instant, name=f"instant{number}")
    tick = app.job(idle, name="idle")
    for tenant in range(settings.schedules):
        app.schedule(10, tick.bind(tenant))
    return app


app = define(App(), Settings.inherited())
