"""Jobs for test_traces.py."""

from opentelemetry import trace

from jobkeel import App, Fail, Release, current
from tests.telemetry.apps.tracing import export_spans_as_marks

app = App()
export_spans_as_marks()

tracer = trace.get_tracer("shop")


@app.job(backoff=0)
def flaky():
    if current().attempt == 1:
        raise ValueError("not yet")
    if current().attempt == 2:
        raise Release(0)
    current().chain.prepend(added.bind())
    nested.enqueue()


@app.job
def added(): ...


@app.job
async def nested(): ...


@app.job
def doomed():
    app.add_to_batch(current().batch.id, [late.bind()])
    raise Fail("never")


@app.job
def late(): ...


@app.job
def callback(): ...


@doomed.on_failure
def hook(info): ...


@app.job
def unrelated(): ...


def start():
    with tracer.start_as_current_span("checkout"):
        app.chain(flaky.bind(), app.batch([doomed.bind()], finally_=callback.bind())).enqueue()
    unrelated.enqueue()
