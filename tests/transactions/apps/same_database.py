"""Jobs for test_same_database.py."""

from jobkeel import App, Concurrency, Debounce
from tests.support.marks import hold, mark

app = App()


@app.job
def plain(n: int) -> int:
    return n


@app.job(unique=True)
def once(n: int) -> int:
    mark("once", n=n)
    return n


@app.job(unique=True, unique_for=0.01)
def briefly_once(name: str) -> None:
    mark("start")
    hold(name)


@app.job(limits=[Concurrency("all", 1)])
def limited(n: int) -> int:
    return n


@app.job(debounce=Debounce("all", 0.5))
def debounced(n: int) -> int:
    mark("debounced", n=n)
    return n


def enqueue_and_commit(url):
    import psycopg  # the tests on MySQL do without it

    with psycopg.connect(url) as connection:
        briefly_once.bind("a").enqueue(tx=connection)
