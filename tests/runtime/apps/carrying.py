import logging
from contextvars import ContextVar
from uuid import UUID

from jobkeel import App, Concurrency, current
from tests.support.marks import mark

app = App()
tenant = ContextVar("tenant")
user = ContextVar("user", default=None)
app.carry(tenant)
app.carry(user, type=UUID)


def note(step):
    mark("ran", step=step, tenant=tenant.get("unset"), user=repr(user.get()))


@app.job
def plain(step: str) -> None:
    note(step)
    logging.getLogger("shop").warning("inside %s", step)
    tenant.set("leaked")


@app.job
async def awaited(step: str) -> None:
    note(step)
    tenant.set("leaked")


@app.job
def parent() -> None:
    awaited.enqueue("enqueued")
    current().chain.append(plain.bind("added"))


@app.job(tries=1, encrypt=True)
def secret() -> None:
    note("secret")
    raise ValueError("no")


@secret.on_failure
@app.job(limits=[Concurrency("hooks:{tenant}")])
def hook(job) -> None:
    note("hook")
