"""Jobs for the tests of signals, commands, backups and erasing."""

from decimal import Decimal

from jobkeel import App, Fail, JobFailed, current
from tests.support.marks import mark

app = App()


@app.step
def prepare(text: str) -> str:
    mark("prepared")
    return text


@app.step
def count(number: int) -> int:
    return number


@app.job
def echo(text: str) -> str:
    if text.startswith("!"):
        raise Fail(text)
    return text


@app.job
def listen(times: int = 1) -> list[int]:
    return [current().receive("number", int) for _ in range(times)]


@app.job
def quote(text: str, steps: int = 0) -> str:
    job = current()
    prepared = job.run(echo.bind(prepare(text)))
    for number in range(steps):
        count(number)
    price = job.receive("price", Decimal)
    if price < 0:
        raise Fail("the price is negative")
    return f"{prepared}: {price}"


@app.job
def family(text: str, depth: int) -> None:
    job = current()
    job.save(text)
    job.gather([echo.bind(prepare(text)), family.bind(text, depth - 1)] if depth else [])
    job.sleep(3600)


@app.job
def directory() -> None:
    """Its children have data that it does not have in its own arguments."""
    job = current()
    texts = [f"{name}@example.com{pad}" for name in ("ann", "bob") for pad in ("", "x" * 6000)]
    job.gather(map(echo.bind, texts))
    try:
        job.run(echo.bind("!ann@example.com"))
    except JobFailed:
        job.receive("go", bool)
