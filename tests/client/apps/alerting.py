from jobkeel import App, Fail
from tests.support.marks import mark

app = App()


@app.job
def blocked() -> None:
    """No worker serves its queue."""


@app.job(queue="money")
def pay(works: bool) -> None:
    if not works:
        raise Fail("declined")


@app.on_alert(wait=0.4, failures=0.5, min_failures=3)
async def page(alert) -> None:
    mark(alert.kind, queue=alert.queue, recovered=alert.recovered, text=str(alert))
