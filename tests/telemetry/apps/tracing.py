"""The tracing that the traced modules share."""

import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from tests.support.marks import mark


class Marks(SpanExporter):
    def export(self, spans):
        for span in spans:
            mark("span", **json.loads(span.to_json()))


def export_spans_as_marks():
    """Only in the processes that a test starts, since a global provider can be set but once."""
    if "pytest" not in sys.modules:
        provider = TracerProvider()
        # Nothing is exported on a timer, so every span that is seen was flushed.
        provider.add_span_processor(BatchSpanProcessor(Marks(), schedule_delay_millis=3600_000))
        trace.set_tracer_provider(provider)
