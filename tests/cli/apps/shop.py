"""The jobs that the commands' tests share."""

from datetime import date
from decimal import Decimal

from jobkeel import App

app = App()


@app.job(name="shop.add")
def add(a: int, b: int = 1) -> int:
    return a + b


@app.job(name="shop.mail", queue="mail")
def mail(to: str = "") -> None:
    pass


@app.job(name="shop.bill")
def bill(code: str, price: Decimal, day: date, lines: list[int], note=None) -> None:
    pass


@app.job(name="shop.report", unique=True)
def report() -> None:
    pass
