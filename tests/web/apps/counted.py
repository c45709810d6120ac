"""Jobs for test_rollups.py."""

import time

from jobkeel import App

app = App()


@app.job(name="quick")
def quick() -> None: ...


@app.job(name="slow", queue="other", tries=2, backoff=0)
def slow() -> None:
    time.sleep(0.1)
    raise ValueError
