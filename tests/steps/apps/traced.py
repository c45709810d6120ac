"""Jobs for the test of steps' spans."""

from jobkeel import App, current
from tests.telemetry.apps.tracing import export_spans_as_marks

app = App()
export_spans_as_marks()


@app.step
def first() -> None: ...


@app.step
async def second() -> None: ...


@app.job
async def child() -> None:
    await second()


@app.job
def parent() -> None:
    first()
    current().run(child.bind())


def start() -> None:
    parent.enqueue()
