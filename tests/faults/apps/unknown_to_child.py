"""A job that the supervisor knows and its children do not."""

import os

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

if "JOBKEEL_CHILD" not in os.environ:
    app.job(lambda: None, name="gone")
