from contextvars import ContextVar

from jobkeel import App, current
from tests.support.marks import mark

app = App()
tenant: ContextVar[int] = ContextVar("tenant")
app.carry(tenant)


@app.job(http=True)
def report(customer: str) -> None:
    tick = current().tick
    mark("report", customer=customer, tenant=tenant.get(None), tick=tick and tick.timestamp())
