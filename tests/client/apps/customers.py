from contextvars import ContextVar

from jobkeel import App, Concurrency, Rate
from tests.support.marks import hold, mark

app = App()
tenant = ContextVar("tenant")
app.carry(tenant)


@app.job(name="mail", tries=1, unique="{to}", limits=[Rate("mail:{to}", 5, per=3600)], http=True)
def mail(to: str, padding: str = "") -> None:
    raise ValueError(f"cannot reach {to}")


@mail.on_failure
def report(job) -> str:
    return f"reported {job.args['to']}"


@app.job(name="busy", limits=[Concurrency("busy:{to}")])
def busy(to: str) -> None:
    mark("busy")
    hold("never")


@app.job(name="look_up")
def look_up(to: str, times: int = 1) -> str:
    return to * times


@app.job(name="other", tries=1)
def other(fails: bool = False) -> None:
    assert not fails
