"""Jobs for test_queues.py."""

from jobkeel import App
from tests.support.marks import hold, mark

app = App()

VERSION = "old"


@app.job
def version() -> str:
    mark("started")
    hold("job")
    return VERSION
