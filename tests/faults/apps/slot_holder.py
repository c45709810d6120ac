"""Jobs for test_limits.py."""

from jobkeel import App, Concurrency, current
from tests.support.marks import hold, mark

app = App()


@app.job(limits=[Concurrency("one")], tries=1)
def exclusive(n: int) -> None:
    mark("start", n=n, worker=app.get(current().id).worker)
    hold(n)
    mark("end", n=n)


@app.job
def plain() -> None: ...
