"""Jobs for test_middleware.py."""

from jobkeel import App
from tests.support.marks import mark

app = App()


@app.job
def work():
    mark("run")
