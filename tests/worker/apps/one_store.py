"""An App with two names for one store."""

import os

from jobkeel import App
from tests.support.marks import hold, mark

app = App(connections={"other": os.environ["JOBKEEL_URL"]})


@app.job
def once() -> None:
    mark("started")
    hold("once")


@app.job
def tick() -> None:
    mark("tick")


app.route(tick, connection="other")
app.schedule(1, tick.bind())
