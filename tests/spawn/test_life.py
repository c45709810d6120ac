"""When a spawned worker starts, stays, hands over and ends."""

import json
import os
import signal
import time

import psutil
import pytest

from jobkeel import App
from jobkeel.errors import ConfigurationError
from jobkeel.spawn import launcher
from jobkeel.spawn.lock import LARGEST_LOG
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.backends("sqlite")


def test_an_enqueue_starts_a_worker_that_exits_when_it_is_done(site):
    jobs = site.load("spawn/apps/life")
    handle = jobs.parent.enqueue()
    site.wait_for_exit()
    assert jobs.app.get(handle.result(0)).result == "first"
    assert site.started == 1  # the job's own enqueue started none
    assert "Stopped (empty) after 2 job(s)" in site.log


@on_sqlite
def test_an_enqueue_returns_at_once_and_leaves_no_child(site, monkeypatch):
    monkeypatch.setenv("TEST_HOLD_AT", "import")
    jobs = site.load("spawn/apps/life")
    children = set(psutil.Process().children())
    spent = time.thread_time()
    handle = jobs.version.enqueue()
    assert time.thread_time() - spent < 0.2
    assert set(psutil.Process().children()) <= children
    assert wait_until(site.spawned)[0].ppid() != os.getpid()
    site.release("import")
    assert handle.result(30) == "first"


@on_sqlite
def test_many_producers_start_one_worker_which_outlives_them(site):
    site.load("spawn/apps/life")
    producer = site.call("enqueue_from_four_processes")
    site.wait_for_marks("enqueued", 4)
    producer.crash()
    site.wait_for_marks("start")
    assert len(site.spawned()) == 1
    site.release("a")
    site.wait_for_exit()
    assert site.app.counts()["succeeded"] == 4
    assert site.started == 1


@on_sqlite
@pytest.mark.parametrize(("setting", "most"), [(True, 4), (2, 2)])
def test_it_grows_to_its_number_of_children(site, setting, most, monkeypatch):
    monkeypatch.setenv("TEST_SPAWN", json.dumps(setting))
    jobs = site.load("spawn/apps/life")
    jobs.app.enqueue_many(jobs.held.bind("a") for _ in range(most + 1))
    site.wait_for_marks("start", most)
    with pytest.raises(TimeoutError):
        jobs.version.enqueue().result(1.5)
    assert len(site.marks("start")) == len(site.spawned()[0].children()) == most


@on_sqlite
def test_it_stays_for_a_job_due_soon_but_not_for_a_later_one_or_a_schedule(site, monkeypatch):
    monkeypatch.setenv("TEST_SCHEDULE", "* * * * *")
    jobs = site.load("spawn/apps/life")
    later = jobs.version.bind().enqueue(delay=660)
    site.wait_for_exit()
    soon = jobs.version.bind().enqueue(delay=540)
    jobs.version.enqueue().result(30)
    assert jobs.version.bind().enqueue(delay=1.5).result(30) == "first"
    assert (site.started, len(site.spawned())) == (2, 1)
    jobs.app.cancel(soon.id)
    site.wait_for_exit()
    assert later.info().state == "scheduled"


@on_sqlite
def test_jobs_that_it_cannot_run_do_not_start_worker_after_worker(site):
    jobs = site.load("spawn/apps/life")
    jobs.app.pause("default")
    handle = jobs.version.enqueue()
    site.wait_for_exit()
    assert (handle.info().state, site.started <= 2) == ("ready", True)
    jobs.app.resume("default")
    assert handle.result(30) == "first"


@on_sqlite
def test_an_enqueue_after_its_last_look_is_not_stranded(site, monkeypatch):
    monkeypatch.setenv("TEST_HOLD_AT", "exit")
    jobs = site.load("spawn/apps/life")
    jobs.version.enqueue()
    site.wait_for_marks("leaving")
    late = jobs.version.enqueue()
    assert (len(site.spawned()), late.info().state) == (1, "ready")
    site.release("exit")
    assert late.result(30) == "first"


@on_sqlite
def test_it_hands_over_to_new_code_without_waiting_for_a_long_job(site):
    jobs = site.load("spawn/apps/life")
    chain = jobs.app.chain(jobs.held.bind("a"), jobs.version.bind()).enqueue()
    site.wait_for_marks("start")
    jobs = site.load_version("spawn/apps/life", "second")
    wait_until(lambda: site.started == 2)
    assert jobs.version.enqueue().result(30) == "second"
    wait_until(lambda: len(site.spawned()) == 1)
    site.release("a")
    assert chain.result(30) == "second"
    assert len(site.marks("start")) == 1


@on_sqlite
def test_a_restart_brings_a_new_one_and_a_signal_does_not(site):
    jobs = site.load("spawn/apps/life")
    jobs.version.bind().enqueue(delay=300)
    jobs.version.enqueue().result(30)
    (first,) = site.spawned()
    assert site.command("restart").returncode == 0
    wait_until(lambda: site.started == 2 and first not in site.spawned())
    assert jobs.version.bind().enqueue(delay=0.5).result(30) == "first"
    site.spawned()[0].send_signal(signal.SIGTERM)
    site.wait_for_exit()
    assert site.started == 2


@pytest.mark.backends("postgres")
def test_it_gives_up_on_a_store_out_of_reach(site, monkeypatch):
    assert launcher.GIVE_UP_AFTER == 60
    monkeypatch.setattr(launcher, "GIVE_UP_AFTER", 2.0)
    with Proxy(site.backend.url) as proxy:
        site.environment["JOBKEEL_URL"] = proxy.url
        monkeypatch.setenv("JOBKEEL_URL", proxy.url)
        jobs = site.load("spawn/apps/life")
        jobs.version.bind().enqueue(delay=300)
        jobs.version.enqueue().result(30)
        proxy.refusing = True
        proxy.cut()
        site.wait_for_exit()
    assert "out of reach for 2 s" in site.log


@pytest.mark.backends("postgres")
def test_a_callers_commit_starts_it(site):
    import psycopg

    jobs = site.load("spawn/apps/life")
    with psycopg.connect(site.backend.url) as transaction:
        handle = jobs.version.bind().enqueue(tx=transaction)
        assert not site.spawned()
    assert handle.result(30) == "first"


@on_sqlite
def test_its_log_is_private_and_bounded(site):
    jobs = site.load("spawn/apps/life")
    jobs.version.bind().enqueue(delay=300)
    jobs.shout.enqueue(3 * LARGEST_LOG).result(30)
    log = site.folder / ".jobkeel" / "worker.log"
    wait_until(lambda: log.stat().st_size <= LARGEST_LOG)
    files = [log, log.with_suffix(".log.1")]
    wait_until(lambda: files[1].exists() and 0 < files[1].stat().st_size <= LARGEST_LOG)
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]


def test_what_cannot_work_is_refused_before_anything_is_stored(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/jobs.db"
    with pytest.raises(ConfigurationError, match="spawn"):
        App(url, spawn=-1).connection()
    monkeypatch.setenv("JOBKEEL_SPAWN_FOLDER", str(tmp_path))
    app = App(url, spawn=True)
    job = app.job(name="local")(lambda: None)
    with pytest.raises(ConfigurationError, match="set JOBKEEL_APP"):
        job.enqueue()
    assert not any(app.counts().values())
    monkeypatch.setenv("JOBKEEL_APP", "somewhere:app")
    monkeypatch.setenv("JOBKEEL_SPAWN_FOLDER", str(tmp_path / "jobs.db" / "folder"))
    with pytest.raises(ConfigurationError, match="Set JOBKEEL_SPAWN_FOLDER"):
        App(url, spawn=True).job(name="local")(lambda: None).enqueue()
