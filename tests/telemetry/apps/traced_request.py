"""Jobs for test_traces.py."""

from opentelemetry import baggage, trace

from jobkeel import App
from tests.support.marks import mark
from tests.telemetry.apps.tracing import export_spans_as_marks

app = App()
export_spans_as_marks()

tracer = trace.get_tracer("shop")


@app.job(http=True, name="shop.greet", queue="mail")
def greet(name: str):
    with tracer.start_as_current_span("render"):
        mark("ran", tenant=baggage.get_baggage("tenant"))
