"""One store under two names, and another store that stays idle."""

import os

from jobkeel import App
from tests.support.marks import folder, hold, mark

app = App(connections={"same": os.environ["JOBKEEL_URL"], "idle": f"sqlite:///{folder()}/idle.db"})


@app.job
def slow() -> None:
    mark("slow")
    hold("slow")


@app.job(queue="ticks")
def tick() -> None:
    mark("tick")


app.schedule(0.2, tick.bind())
