"""Jobs for test_limits.py."""

import time

from jobkeel import App, Concurrency, current
from tests.support.marks import mark

app = App()


@app.job(limits=[Concurrency("one")], tries=1)
def exclusive(n: int) -> None:
    while n == 0 and current().attempt == 1:
        try:
            mark("resisting")
            time.sleep(0.005)
        except BaseException:
            pass
    mark("run", n=n)


@app.job
def plain() -> None: ...
