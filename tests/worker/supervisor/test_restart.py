"""`jobkeel restart`: workers finish their jobs and come back by themselves on the new code."""

import shutil
import signal
import sys

import pytest

from tests.support.scraping import Scrape
from tests.support.servers import free_port
from tests.support.waiting import wait_until


@pytest.mark.backends("sqlite", "redis")
def test_every_worker_finishes_its_job_and_comes_back_on_the_new_code(project):
    jobs, port = project.load_version("worker/supervisor/apps/versioned", 1), free_port()
    # A restart waits for jobs however short the grace is.
    busy = project.worker("--grace", "0", "--queue", "slow", "--metrics-port", port)
    idle = project.worker("--queue", "default")
    running = jobs.version.bind("a").enqueue(queue="slow")
    assert jobs.version.enqueue().result(30) == 1
    project.wait_for_marks("start", 2)
    before = {worker.id for worker in jobs.app.workers()}

    project.load_version("worker/supervisor/apps/versioned", 2)
    assert project.cli("restart").returncode == 0
    wait_until(lambda: {worker.id for worker in jobs.app.workers()} - before)
    wait_until(lambda: "Waiting for 1 running job" in busy.output)
    queued = jobs.version.bind().enqueue(queue="slow")
    assert jobs.version.enqueue().result(30) == 2
    assert (running.info().state, queued.info().state) == ("running", "ready")

    project.release("a")
    assert (running.result(30), queued.result(30)) == (1, 2)
    assert len(running.info().attempts) == 1
    assert {worker.pid for worker in jobs.app.workers()} == {busy.pid, idle.pid}
    assert busy.output.count("Stopped (restart)") == idle.output.count("Stopped (restart)") == 1
    assert Scrape.of(port)("jobkeel_worker_processes") == 1


@pytest.mark.backends("sqlite")
def test_an_earlier_order_is_not_obeyed_and_a_signal_overrules_a_restart(project):
    jobs = project.load_version("worker/supervisor/apps/versioned", 1)
    jobs.app.restart()
    worker = project.worker()
    running = jobs.version.enqueue("a")
    project.wait_for_marks("start")
    wait_until(lambda: running.info().started)
    assert "Stopping" not in worker.output
    jobs.app.restart()
    wait_until(lambda: "Stopping (restart)" in worker.output)
    worker.send_signal(signal.SIGTERM)
    project.release("a")
    assert worker.wait(30) == 0
    assert running.result(30) == 1


@pytest.mark.backends("sqlite")
def test_an_order_that_comes_while_the_old_code_is_loading_is_not_missed(project):
    jobs = project.load("worker/supervisor/apps/slow_import_old")
    worker = project.worker()
    project.wait_for_marks("loading")
    project.load("worker/supervisor/apps/slow_import_new")
    jobs.app.restart()
    project.release("import")
    name = f"{project.module_name}.new"
    wait_until(lambda: any(name in each.names for each in jobs.app.workers()), 15)
    assert worker.poll() is None


@pytest.mark.backends("sqlite")
def test_a_restart_follows_a_symlink_to_the_new_release(project):
    current = project.folder / "current"
    for number in (2, 1):
        jobs = project.load_version("worker/supervisor/apps/versioned", number)
        (project.folder / str(number)).mkdir()
        shutil.copy(jobs.__file__, project.folder / str(number))
    current.symlink_to("1")
    script = 'cd current && exec "$0" -m jobkeel "$@"'
    printing = project.start("sh", "-c", script, sys.executable, "config", "supervisor")
    assert printing.wait(60) == 0
    assert f"directory={current}\n" in printing.output
    assert f" PWD={current} " in printing.output

    worker = project.start("sh", "-c", script, sys.executable, "work", "--processes=1")
    assert jobs.version.enqueue().result(30) == 1
    current.unlink()
    current.symlink_to("2")
    jobs.app.restart()
    wait_until(lambda: "Stopped (restart)" in worker.output)
    assert jobs.version.enqueue().result(30) == 2
