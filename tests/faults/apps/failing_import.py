"""A module that no child can import until the test releases it."""

import os

from jobkeel import App
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import folder

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

if "JOBKEEL_CHILD" in os.environ and not (folder() / "released-import").exists():
    raise OSError("not yet")
