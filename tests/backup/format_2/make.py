"""Writes the stored data of format 2: python -m tests.backup.format_2.make

The files stand for what users of this format have, so once it is released they never change.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from jobkeel.backup.saving import save
from jobkeel.runtime import inline
from jobkeel.stores.protocol import FORMAT
from tests.backup.format_1.jobs import KEY
from tests.support.backends import Backend
from tests.support.policy import ManualClock
from tests.support.project import Project

HERE = Path(__file__).parent
MODULE = "backup/apps/format_2"
NEW_YEAR_2019 = 1546300800.0


def fill(jobs):
    app, work = jobs.app, jobs.work.bind
    connection = app.connection()
    connection.clock = ManualClock(NEW_YEAR_2019)
    jobs.tenant.set(7)
    jobs.flow.bind().enqueue(id="flow").signal("early", "sent before")
    for number in (1, 2, 3):
        jobs.single.enqueue(f"single {number}", 10)
    steps = [work("step 1"), work("step 2").with_options(delay=60)]
    app.chain(*steps).enqueue(id="chain")
    inline.drain(app, connection)
    jobs.lengths.bind("a").enqueue(id="item"), jobs.lengths.enqueue("bc")
    work("large", "x" * 10_000).enqueue(fair_weight=2)
    app.save_schedule("yearly", timedelta(days=365), work("tick"))
    app.set_limit("other", 3)


def main():
    assert FORMAT == 2, "only the code of format 2 can write its data"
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
