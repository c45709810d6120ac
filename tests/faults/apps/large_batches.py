"""Jobs for test_workflows.py."""

from jobkeel import App
from tests.support.extensions import BeforeCommit
from tests.support.marks import mark

app = App()


@app.job
def member(n: int) -> None: ...


def produce():
    app.connection().extensions.append(BeforeCommit(lambda unit: mark("committing")))
    while True:
        app.batch(map(member.bind, range(2000))).enqueue()
