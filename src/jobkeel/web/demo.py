"""The App of `jobkeel demo`: an imaginary shop, whose jobs only sleep."""

import asyncio
import random
import time
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from jobkeel import App, Concurrency, Skip, current
from jobkeel.app.extensions import CSV_IMPORT

app = App()
CITIES = ("Lisbon", "Zürich", "Kraków", "Oslo", "Málaga", "")


def work(typical: float) -> None:
    time.sleep(typical * random.lognormvariate(0, 0.4))


@app.job(name="mail.send", queue="mail", http=True, backoff=2, tries=5)
async def send_mail(to: str, template: str = "welcome") -> str:
    await asyncio.sleep(random.lognormvariate(-2, 0.5))
    if random.random() < 0.04:
        raise ConnectionError("the mail server closed the connection")
    return f"sent to {to}"


@app.job(name="orders.charge", queue="payments")
def charge(order: int, amount: Decimal) -> dict[str, str]:
    work(0.4)
    return {"charge": f"ch_{order}", "amount": str(amount)}


@app.job(name="orders.invoice", limits=[Concurrency("invoice-numbers", 1)])
def invoice(order: int) -> str:
    work(0.6)
    return f"invoice-{order}.pdf"


@app.job(name="images.resize", queue="media")
def resize(photo: int, width: int) -> str:
    work(0.9)
    return f"photo-{photo}@{width}.webp"


@app.job(name="reports.monthly", queue="reports")
def monthly_report(month: int) -> str:
    for page in range(1, 21):
        work(0.5)
        current().progress(page / 20, f"page {page} of 20")
    return f"report-{month}.pdf"


@app.job(name="stock.sync", backoff=[3, 6])
def sync_stock(warehouse: str) -> int:
    """Fails twice, and then succeeds."""
    work(0.3)
    if current().attempt < 3:
        raise TimeoutError(f"the warehouse in {warehouse} did not answer")
    return random.randrange(200, 900)


@app.job(name="orders.refund", queue="payments", tries=2, backoff=1)
def refund(order: int) -> str:
    """Fails for good, until someone retries it."""
    work(0.2)
    if current().attempt <= 2:
        raise PermissionError(f"the card of order {order} has expired")
    return "refunded"


def new_order() -> None:
    order = random.randrange(10_000, 99_999)
    app.chain(
        charge.bind(order, Decimal(random.randrange(500, 20_000)) / 100),
        invoice.bind(order),
        send_mail.bind(f"customer{order}@example.com", "receipt"),
    ).enqueue(tags=[f"order:{order}"])


@app.job(name="shop.visitors")
def visitors() -> None:
    people = random.sample(range(1000), random.randrange(2, 12))
    app.enqueue_many([send_mail.bind(f"visitor{each}@example.com") for each in people])
    if random.random() < 0.6:
        new_order()
    if random.random() < 0.04:
        refund.enqueue(random.randrange(10_000, 99_999))


@app.job(name="images.catalogue", queue="media")
def catalogue() -> None:
    app.batch(
        [resize.bind(photo, width) for photo in range(20) for width in (320, 1280)],
        name="Resize catalogue photos",
        then=send_mail.bind("shop@example.com", "catalogue-ready"),
    ).enqueue()


@app.step(name="draft")
def draft(product: str) -> str:
    work(0.3)
    return f"New in the shop: {product}"


@app.step(name="publish")
def publish(headline: str, photos: list[str]) -> str:
    work(0.3)
    return f"{headline}, with {len(photos)} photos"


@app.job(name="products.launch")
def launch(product: str) -> str:
    """Waits until someone sends it the signal "approval", with true or false."""
    job = current()
    headline = draft(product)
    photos = job.gather(resize.bind(900, width) for width in (320, 640, 1280))
    if not job.receive("approval", bool, timeout=timedelta(days=3)):
        raise Skip("it was rejected")
    job.sleep(5)
    return publish(headline, photos)


app.schedule(2, visitors.bind())
app.schedule(60, catalogue.bind())
app.schedule(45, monthly_report.bind(6), name="reports.monthly")
app.schedule("* * * * *", sync_stock.bind("Lisbon"), name="stock.sync")
app.schedule("0 3 * * *", refund.bind(10_001), tz="Europe/Madrid", name="nightly refunds")


def start(folder: Path) -> None:
    """Enqueue one of everything, so that no page starts empty."""
    rows = [
        (number, date(2026, 1, 1) + timedelta(number % 365), random.randrange(99, 20_000))
        for number in range(1, 5001)
    ]
    files = {
        "orders.csv": "order,day,total,city\n"
        + "".join(f"{n},{day},{cents / 100},{random.choice(CITIES)}\n" for n, day, cents in rows),
        "export.csv": "Sales export\n\nNr.;Datum;Betrag\n"
        + "".join(f"{n};{day:%d.%m.%Y};{c // 100},{c % 100:02}\n" for n, day, c in rows),
    }
    if csv_import := app.registry.get(CSV_IMPORT):
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
            csv_import.enqueue(str(folder / name))
    launch.enqueue("walnut desk")
    new_order()
    refund.enqueue(48_213)
    sync_stock.enqueue("Oslo")
    catalogue.enqueue()
    monthly_report.enqueue(5)
