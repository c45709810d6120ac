"""Jobs for test_traces.py."""

import sys

from jobkeel import App, current
from tests.support.marks import mark

app = App()


@app.job
def look():
    loaded = [name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))]
    mark("look", loaded=loaded, trace=current().record.trace, middleware=len(app.middleware))


def start():
    look.enqueue()
