"""Jobs for test_workflows.py."""

from jobkeel import App, Release, current
from tests.support.marks import folder, mark

app = App()


@app.job(max_releases=200)
def impatient() -> None:
    if current().attempt < 4 or not (folder() / "marks").exists():
        raise Release


@app.job
def awaited() -> None:
    mark("awaited")
