"""The project that the stored data of format 1 belongs to."""

from datetime import timedelta

from jobkeel import App, Concurrency, current
from tests.support.marks import mark

app = App()


# Nothing expires, and the schedule has one tick (in December 2019), until 2069.
KEEP = timedelta(days=365 * 500)


@app.job(name="work", keep=KEEP)
def work(label: str) -> str:
    mark("ran", label=label, previous=current().previous)
    return label.upper()


@app.job(name="single", keep=KEEP, limits=[Concurrency("single", 1)])
def single(label: str) -> None:
    mark("ran", label=label)


@app.job(name="monthly", keep=KEEP, unique=True)
def monthly(month: int) -> None:
    mark("ran", label="unique")


@app.job(name="secret", keep=KEEP, encrypt=True)
def secret(label: str) -> str:
    mark("ran", label=label)
    return label


app.schedule(timedelta(days=365 * 50), work.bind("tick"), name="rarely")
