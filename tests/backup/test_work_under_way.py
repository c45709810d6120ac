"""Backups of the work that is spread over several cells and commits."""

from contextlib import closing

import pytest

from jobkeel import App
from jobkeel.backup.restoring import restore
from jobkeel.backup.saving import save
from jobkeel.errors import StoreUnavailable
from jobkeel.model.records import UNFINISHED
from jobkeel.policy import early, staging, submission, timers
from tests.backup.test_backups import contents, dying
from tests.support.backends import STORES, chosen, open_backend
from tests.support.project import Project
from tests.support.staging import StillClock
from tests.support.waiting import wait_until

LARGE = "x" * 6000


def cut_off(*_, **__):
    raise StoreUnavailable("the producer died")


@pytest.mark.backends("sqlite")
def test_a_backup_of_a_busy_store_is_finished_in_each_store(project, tmp_path, monkeypatch):
    jobs, file = project.load("backup/apps/under_way"), tmp_path / "jobs.backup"
    app = jobs.app
    done = [jobs.echo.bind(f"{number}{LARGE}") for number in range(20)]
    waiting = [jobs.in_turn.bind(number, LARGE) for number in range(5)]
    wide = app.batch([*done, *waiting], then=jobs.echo.bind("then")).enqueue()
    worker = project.worker("--processes", "2", "--quiet")
    wait_until(lambda: (app.counts()["succeeded"], app.counts()["waiting"]) == (20, 4))
    worker.crash()
    monkeypatch.setattr(staging, "MOST_AT_ONCE", 3)
    monkeypatch.setattr(submission, "store_piece", cut_off)
    monkeypatch.setattr(staging, "PRODUCER_FIRST", 0)
    staged = app.batch([jobs.echo.bind(str(number)) for number in range(9)]).enqueue()
    assert {"part", "turn", "shares", "piece"} <= {key.split(":")[0] for key in contents(app)}
    save(app.connections(), file)

    for name in chosen(STORES):
        (folder := tmp_path / name).mkdir()
        with open_backend(name, folder) as other, closing(Project(folder, other)) as target:
            app = target.load("backup/apps/under_way").app
            restore(app.connections(), file)
            target.release("turn")
            target.worker("--processes", "2", "--quiet")
            wait_until(lambda app=app: app.counts()["succeeded"] == 35)
            assert not app.jobs(state=UNFINISHED)
            ran = target.marks("ran")
            assert [(mark["number"], mark["text"]) for mark in ran] == list(enumerate([LARGE] * 5))
            assert [app.get_batch(each.id).succeeded for each in (wide, staged)] == [25, 9]
            results = {job.result for job in app.jobs(name="echo", limit=None)}
            assert results == {*(f"{n}{LARGE}" for n in range(20)), *"012345678", "then"}


@pytest.mark.backends("sqlite")
def test_values_that_were_written_ahead_of_a_commit_are_deleted(app, tmp_path, monkeypatch):
    monkeypatch.setattr(early, "CHUNK_BYTES", 10_000)
    with closing(App(f"sqlite:///{tmp_path}/source.db")) as source:

        @source.job
        def large(text: str): ...

        with monkeypatch.context() as patch:
            patch.setattr(type(source.connection().store), "commit", dying(source, 2))
            patch.setattr("jobkeel.engine.connection.deserves_second_try", lambda _: False)
            with pytest.raises(StoreUnavailable):
                source.enqueue_many([large.bind(LARGE)] * 3)
        save(source.connections(), tmp_path / "jobs.backup")
    restore(app.connections(), tmp_path / "jobs.backup")
    connection, keys = app.connection(), contents(app)
    assert any(key.startswith("part:") for key in keys)
    connection.clock = StillClock(connection.clock.now() + 3600)
    connection.transact(lambda unit: timers.fire_timers(unit, keys))
    assert not any(key.startswith(("part:", "early:")) for key in contents(app))
