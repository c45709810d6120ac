"""A process that never submits one upload, and dies before it has removed another."""

import io
import os
import signal

from jobkeel import App
from jobkeel.csv_import import upload_cells, uploads
from jobkeel.engine.extension import AfterCommit

app = App()


def leave_files_behind(location, job_id):
    upload_cells.TIME_TO_ARRIVE = 0
    uploads.save(app.connection(), location, "never-submitted", io.BytesIO(b"a"))
    app.connection().extensions.insert(
        0, AfterCommit(lambda unit: os.kill(os.getpid(), signal.SIGKILL))
    )
    app.forget(job_id)
