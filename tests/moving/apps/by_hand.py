import sys
from decimal import Decimal

from jobkeel import App, Concurrency, current
from tests.support.marks import hold, mark

app = App()


@app.job
def price(amount: Decimal) -> Decimal:
    return amount * 2


@app.job(limits=[Concurrency("account:{account}", 1)])
def sync_account(account: int, name: str) -> dict[str, int]:
    mark("began", name=name)
    hold(name)
    mark("ended", name=name)
    return {"account": account}


@app.job(tries=1)
async def divide(by: int) -> float:
    secret_sauce = f"attempt {current().attempt}"
    mark("divided", text=secret_sauce)
    return 1 / by


@app.job(limits=[Concurrency("terminal", 1)], timeout=0.01)
def ask() -> str:
    return sys.stdin.readline().strip()


def work_for_ever() -> None:
    with app.worker(processes=1):
        mark("working")
        hold("never")
