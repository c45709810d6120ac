"""Jobs for test_schedules.py."""

import os

from jobkeel import App

app = App()


@app.job
def tick(name: str) -> None: ...


for name in os.environ.get("SCHEDULES", "").split():
    app.schedule(0.25, tick.bind(name), missed=name if name != "extra" else "all")
