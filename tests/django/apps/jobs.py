"""The shop's jobs."""

from django.db import connection
from shop.models import Line, Sale

from jobkeel.django import app
from tests.support.marks import hold, mark


@app.job
def bill(n: int) -> int:
    mark("bill", n=n)
    return n


@app.job(unique=True)
def read(sale: Sale) -> str:
    return sale.note


@app.job(on_missing="skip")
async def notes(sales: list[Sale], line: Line | None = None) -> list[str]:
    assert await Sale.objects.aexists()
    return [sale.note for sale in sales] + ([str(line.number)] if line else [])


@app.job
def backend_pid() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@app.job
def wait():
    mark("start")
    hold("never")


def billed():
    return sorted(job.args["n"] for job in app.jobs(name=bill.name))
