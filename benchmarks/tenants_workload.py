"""The jobs of the tenants benchmark. Each takes its slot on the stopwatch, or 0, and a tenant."""

import time

from benchmarks import stopwatch
from jobkeel import App, Concurrency

SHAPES = {
    "plain": {},
    "fair": {"fair": "{tenant}"},
    "limited": {"fair": "{tenant}", "limits": [Concurrency("shared", 3)]},
}


def work(number: int, tenant: int) -> None:
    stopwatch.stamp(0)
    stopwatch.stamp(number)
    time.sleep(0.01)


def define(app):
    for name, options in SHAPES.items():
        app.job(name=name, **options)(work)
    return app


app = define(App())
