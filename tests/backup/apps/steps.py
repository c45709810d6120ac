"""Jobs for test_backups.py."""

from jobkeel import App, Concurrency, Rate, current
from tests.support.marks import hold

app = App()


@app.job(name="step")
def step(n: int) -> int:
    return n + (current().previous or 0)


@app.job(name="single", limits=[Concurrency("one", 1), Rate("some", 1000, per=1)])
def single() -> None:
    hold("single")
