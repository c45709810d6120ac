"""For the job modules of a test's project: they write down what they do, and wait when told.

So a test need not take the store's word for what ran.
"""

import asyncio
import json
import os
import time
from pathlib import Path

FOLDER_VARIABLE = "TEST_PROJECT_FOLDER"


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


def mark(event, **fields):
    line = {"event": event, "pid": os.getpid(), "time": time.time(), **fields}
    with (folder() / "marks").open("a") as file:
        file.write(json.dumps(line) + "\n")


def hold(name):
    """Block until the test calls project.release(name)."""
    while not (folder() / f"released-{name}").exists():
        time.sleep(0.01)


async def ahold(name):
    while not (folder() / f"released-{name}").exists():
        await asyncio.sleep(0.01)
