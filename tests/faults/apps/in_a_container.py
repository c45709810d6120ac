"""A restarted container has the host name and the process id that it had before."""

import os

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

if "AS_PROCESS_ONE" in os.environ:
    import types

    import jobkeel.worker.shared.worker_state

    jobkeel.worker.shared.worker_state.os = types.SimpleNamespace(
        **vars(os) | {"getpid": lambda: 1}
    )
