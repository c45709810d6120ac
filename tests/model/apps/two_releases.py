"""With OLD set, the release before `Plan` had `dry_run` and `order` could be text."""

import os
from dataclasses import dataclass

from jobkeel import App, current

app = App()
IS_OLD = "OLD" in os.environ


@dataclass
class Plan:
    cents: int
    if not IS_OLD:
        dry_run: bool = False


@app.job(queue="new")
def plan() -> Plan:
    return Plan(500, dry_run=True)


@app.job(tries=1)
def refund() -> str:
    try:
        return repr(current().previous)
    except Exception:
        return "swallowed"


@app.job(tries=1)
async def refund_all() -> str:
    return repr([each async for each in current().batch.results()])


@app.job(tries=1)
def ship(order: int if IS_OLD else int | str) -> str:
    return repr(order)
