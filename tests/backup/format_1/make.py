"""Writes the stored data of format 1: python -m tests.backup.format_1.make

The files stand for what users of this format have, so once it is released they never change.
A later format gets a folder of its own.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from jobkeel.backup.saving import save
from jobkeel.model.records import Ending, ErrorRecord
from jobkeel.stores.protocol import FORMAT
from tests.backup.format_1.jobs import KEY, MODULE
from tests.support import staging
from tests.support.backends import Backend
from tests.support.project import Project

HERE = Path(__file__).parent
NEW_YEAR_2019 = 1546300800.0


def fill(jobs):
    app, work = jobs.app, jobs.work.bind
    connection = app.connection()
    connection.clock = staging.StillClock(NEW_YEAR_2019)

    def enqueue(label, **options):
        return work(label).enqueue(id=label, **options)

    staging.succeed(app, enqueue("succeeded", tags=["old"]), b'"SUCCEEDED"')
    staging.fail(app, enqueue("failed"))
    staging.fail(app, enqueue("retrying", queue="again"), final=False)
    staging.end(app, enqueue("skipped"), Ending.SKIPPED, error=ErrorRecord("Skip", "not needed"))
    enqueue("cancelled").cancel()
    enqueue("scheduled", delay=600)

    steps = [work(f"step {number}") for number in (1, 2, 3)]
    chain = app.chain(*steps).enqueue(id="chain", queue="chain")
    staging.succeed(app, chain.jobs()[0], b'"STEP 1"')
    stopped = app.chain(work("broken step"), work("later step")).enqueue(id="stopped")
    staging.fail(app, stopped.jobs()[0])
    members = [work(f"member {number}") for number in (1, 2, 3, 4)]
    batch = app.batch(members, name="Half done", then=work("then")).enqueue(id="batch")
    for member in batch.jobs()[:2]:
        staging.succeed(app, member, b'"MEMBER"')

    staging.lease(app, host="gone", length=15)
    labels = ("running", "parked 1", "parked 2")
    running, *_ = [jobs.single.bind(label).enqueue(id=label) for label in labels]
    staging.start(app, running)
    jobs.monthly.bind(6).enqueue(id="unique")
    jobs.secret.bind("classified").enqueue(id="encrypted")
    enqueue("ready")
    enqueue("urgent", priority=5)
    connection.transact(partial(app.schedules[0].fire, watched_since=NEW_YEAR_2019))


def main():
    assert FORMAT == 1, "only the code of format 1 can write its data"
    os.environ["JOBKEEL_KEYS"] = KEY
    with tempfile.TemporaryDirectory() as folder:
        backend = Backend("sqlite", f"sqlite:///{folder}/jobs.db", prefix="jobkeel")
        with closing(Project(Path(folder), backend)) as project:
            fill(project.load(MODULE))
            save(project.app.connections(), HERE / "backup.jsonl.gz")
        with closing(sqlite3.connect(f"{folder}/jobs.db")) as database:
            (HERE / "sqlite.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main()
