"""Jobs that log. TEST_LOGGING chooses how the module itself sets up logging."""

import json
import logging
import logging.config
import os
import sys

from jobkeel import App
from tests.support.marks import folder

app = App()

log = logging.getLogger("shop")


@app.job(tries=2, backoff=0)
def pay(amount: int):
    log.info("paying %d", amount, extra={"amount": amount, "job_id": "the app's own"})
    raise ValueError("declined\x1b[2J\n12:00:00  succeeded")


@app.job(tries=1)
def parse():
    json.loads("{")


@app.job
async def greet():
    log.warning("hello")


def to_file(name):
    return {"class": "logging.FileHandler", "filename": folder() / name, "formatter": name}


if os.environ.get("TEST_LOGGING") == "basic":
    logging.basicConfig(level="INFO")
if os.environ.get("TEST_LOGGING") == "files" and "pytest" not in sys.modules:
    logging.config.dictConfig(
        {
            "version": 1,
            "formatters": {
                "plain": {"format": "%(name)s says %(message)s"},
                "aware": {"format": "%(job_id)s|%(correlation_id)s|%(message)s"},
            },
            "handlers": {"plain": to_file("plain"), "aware": to_file("aware")},
            "root": {"handlers": ["plain"]},
            "loggers": {"shop": {"handlers": ["aware"]}},
        }
    )
