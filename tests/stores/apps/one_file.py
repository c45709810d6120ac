"""Jobs for test_sqlite.py."""

from jobkeel import App
from tests.support.marks import hold, mark

app = App()


@app.job
def quick() -> None: ...


@app.job
def held(name: str) -> None:
    mark("start")
    hold(name)


def produce():
    for _ in range(40):
        quick.enqueue()


def lock():
    with app.connection().store.database.writing():
        mark("locked")
        hold("lock")
