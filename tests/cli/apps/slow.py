"""Jobs for test_checks.py."""

from jobkeel import App
from tests.support.marks import hold, mark

app = App()


@app.job
def slow():
    mark("started")
    hold("never")
