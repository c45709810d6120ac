"""Jobs for test_metrics.py."""

import os
import time

from jobkeel import App, current
from tests.support.marks import hold, mark

app = App()


@app.job(queue="mail")
def fine():
    time.sleep(0.03)


@app.job(tries=3, backoff=0)
def broken():
    raise ValueError("no")


@app.job
def crashes_once():
    if current().attempt == 1:
        os._exit(1)


@app.job
def held():
    mark("start")
    hold("it")
