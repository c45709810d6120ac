"""The release before greeting_new.py."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


@app.job(name="greet")
def greet(who: str) -> str:
    return "old"
