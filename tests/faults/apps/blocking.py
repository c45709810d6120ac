"""Jobs for test_repeats.py."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs, both, hold_the_interpreter, started

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


def blocking(name: str = "") -> str:
    started(name)
    hold_the_interpreter(5)
    return name


blocking, async_blocking = both(app, blocking)
