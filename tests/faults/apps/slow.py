"""Jobs for test_timeouts.py."""

import os
import time

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

FAIL_ON_TIMEOUT = os.environ["TEST_FAIL_ON_TIMEOUT"] == "True"


@app.job(timeout=0.2, tries=2, backoff=0, fail_on_timeout=FAIL_ON_TIMEOUT)
def slow():
    time.sleep(60)
