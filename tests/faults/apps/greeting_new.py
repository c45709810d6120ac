"""The release after greeting_old.py, with a renamed job and a new one."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(name="welcome", aliases=["greet"])
def welcome(who: str, warmly: bool = False) -> str:
    return "new"


@app.job(name="novel", tries=1)
def novel() -> str:
    return "novel"
