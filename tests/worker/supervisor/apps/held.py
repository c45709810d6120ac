"""Jobs for test_scaling.py."""

from jobkeel import App
from tests.support.marks import hold, mark

app = App()


@app.job(tries=1)
def held(name: str):
    mark("start", name=name)
    hold(name)
