"""Jobs for test_config.py."""

import os
import time
from pathlib import Path

from jobkeel import App
from tests.support.marks import hold, mark

app = App()

VERSION = 1


@app.job(tries=1)
def step(number: int):
    mark("step", number=number, supervisor=os.getppid(), version=VERSION)
    time.sleep(0.005)


@app.job(tries=1)
def held():
    mark("held")
    hold("it")


@app.job
def report(name: str):
    return [os.environ.get(name), str(Path.cwd())]
