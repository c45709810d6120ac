"""Jobs for test_traces.py."""

import time

from jobkeel import App
from tests.telemetry.apps.tracing import export_spans_as_marks

app = App()
export_spans_as_marks()


@app.job(encrypt=True, tries=1, unique="card:{number}")
def charge(number: str):
    raise ValueError(f"card {number} was declined")


@app.job(timeout=0.2, tries=1)
def stuck():
    time.sleep(60)


def start():
    charge.enqueue("card-4242-secret")
    stuck.enqueue()
