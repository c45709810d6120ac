"""Fair, costed and bulk jobs.

Fair and costed jobs write down their runs as the others do, so the general rules cover them too.
"""

import os
import time

from jobkeel import Rate
from tests.chaos import journal

TOKENS, WINDOW = 60, 2.0
CALL_SIZE = 6


def define(app, run):
    """Put the jobs on the App, and return them."""

    @app.job(name="fair", fair="{tenant}")
    def fair(label: str, tenant: int) -> str:
        with run() as value:
            return value

    @app.job(name="costed", fair="{tenant}", limits=[Rate("tokens", TOKENS, WINDOW, cost="cost")])
    def costed(label: str, tenant: int, cost: int) -> str:
        with run() as value:
            return value

    @app.bulk(name="bulk", size=CALL_SIZE, wait=0.1, tries=1)
    def bulk(items: list[str]) -> list[str]:
        call = os.urandom(6).hex()
        journal.write("call", bulk=call, items=items)
        time.sleep(0.02)
        if any(item.endswith("bad") for item in items):
            raise ValueError("a bad item")
        return [f"{item} {call}" for item in items]

    return fair, costed, bulk
