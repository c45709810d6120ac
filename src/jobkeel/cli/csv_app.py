"""The App of the `csv` command and of its worker."""

import os
from typing import Any

from jobkeel.app.application import App
from jobkeel.csv_import.job import csv_import
from jobkeel.definitions.job import Job

QUEUE = "jobkeel-csv"
NAME_VARIABLE = "JOBKEEL_CSV_JOB"


def import_job(url: str | None, name: str) -> tuple[App, Job[..., dict[str, Any]]]:
    """Each command names the job anew, so that no worker without its files can claim it."""
    made = App(url, spawn=False)
    made.broker = made.outbox = None
    made.registry.by_name.clear()  # the store's built-in jobs are for its own workers
    return made, made.job(csv_import, name=name, queue=QUEUE, tries=1, keep=3600)


def __getattr__(attribute: str) -> App:
    if attribute != "app":
        raise AttributeError(attribute)
    return import_job(None, os.environ[NAME_VARIABLE])[0]
