"""Jobs for test_connections.py."""

from jobkeel import App, Fail
from tests.support.marks import folder

app = App(connections={"local": f"sqlite:///{folder()}/local.db"})


@app.job
def report(fail: bool = False) -> str:
    if fail and not (folder() / "released-report").exists():
        raise Fail("not yet")
    return "report"


@app.job
def send_mail() -> str:
    return "mail"


app.route(send_mail, queue="mail", connection="local")
