"""Only the common jobs."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)
