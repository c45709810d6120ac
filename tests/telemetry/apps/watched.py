import logging
import os
import time

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from jobkeel import App, Release, Skip, current

if dsn := os.environ.get("TEST_DSN"):
    from_logs = [LoggingIntegration(event_level=logging.ERROR)] if "TEST_LOGS" in os.environ else []
    sentry_sdk.init(dsn, integrations=from_logs, auto_enabling_integrations=not from_logs)

app = App()


def look_up(sku: str) -> None:
    raise KeyError(sku)


@app.job(backoff=0)
def broken(sku: str) -> None:
    sentry_sdk.set_tag("sku", sku)
    sentry_sdk.add_breadcrumb(message=f"looking for {sku}")
    look_up(sku)


@app.job(tries=1)
async def broken_async() -> None:
    look_up("x" * 20_000)


@app.job(backoff=0)
def recovers() -> None:
    sentry_sdk.set_tag("left", "behind")
    if current().attempt == 1:
        raise KeyError("once")
    raise Release if current().attempt == 2 else Skip


@app.job(tries=1, timeout=0.2)
def hangs() -> None:
    time.sleep(60)


@app.job(tries=1, encrypt=True)
def private(sku: str) -> None:
    sentry_sdk.add_breadcrumb(message=f"looking for {sku}")
    look_up(sku)
