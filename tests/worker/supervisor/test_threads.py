"""The supervisor's threads: the app's code holds none of them up, and their faults are logged."""

import time
from unittest.mock import Mock

import pytest

from jobkeel import App
from jobkeel.broker import relay
from jobkeel.worker.shared.left_jobs import MOST_KINDS, LeftJobs
from tests.support.waiting import wait_until

sqlite_only = pytest.mark.backends("sqlite")


@sqlite_only
def test_stuck_code_of_the_app_delays_only_what_needs_its_answer(project):
    jobs = project.load("worker/supervisor/apps/stuck_code")
    worker = project.worker(JOBKEEL_LEASE="30")
    jobs.quick.enqueue().result(30)
    for name in ("zone", "listener", "handler"):
        project.wait_for_marks(name)
    retried, hooked = jobs.slow_backoff.enqueue(), jobs.hooked.enqueue()
    project.wait_for_marks("backoff")
    project.wait_for_marks("hook key")

    delayed = jobs.quick.bind().enqueue(delay=0.1)
    delayed.result(30)
    project.wait_for_marks("tick")
    wait_until(lambda: delayed.id in [mark["id"] for mark in project.marks("heard")])

    for name in ("backoff", "hook key", "zone", "listener", "handler"):
        project.release(name)
    assert project.wait_for_state(retried, "scheduled").record.due > time.time() + 900
    assert len(project.marks("backoff")) == 1
    project.wait_for_state(hooked, "failed")
    project.wait_for_marks("paged")

    endless = jobs.endless_backoff.enqueue()
    project.wait_for_marks("for ever")
    worker.terminate()
    assert worker.wait(30) == 0
    assert endless.info().record.failures == 1
    assert "gave no answer" in worker.output


@sqlite_only
def test_a_worker_logs_its_own_faults_and_each_kind_of_job_that_it_leaves(project):
    jobs = project.load("worker/supervisor/apps/faulty_threads")
    newer = project.backend.app()

    @newer.job(name=jobs.echo.name)
    def echo(text: str = "", loud: bool = False) -> None: ...

    @newer.job(name="brand-new")
    def brand_new() -> None: ...

    @newer.job(name="elsewhere", queue="other")
    def elsewhere() -> None: ...

    newer.enqueue_many([echo.bind(loud=True), echo.bind("a", loud=True), elsewhere.bind()])
    newer.enqueue_many([brand_new.bind(), brand_new.bind()])
    newer.close()
    worker = project.worker("--queue", "default")
    error = project.wait_for_state(jobs.echo.enqueue("bug"), "failed").error
    assert error.type == "WorkerError"
    assert jobs.echo.enqueue("fine").result(30) == "fine"
    project.wait_for_marks("look", 3)
    worker.terminate()
    assert worker.wait(30) == 0

    output = worker.output
    assert "in faulty_finisher" in output
    assert "SystemExit: from the claim" in output
    assert "KeyboardInterrupt: from a listener" in output
    assert output.count("Leaving") == 2
    assert "Leaving 'brand-new' jobs" in output
    assert "with the argument 'loud'" in output


def test_the_kinds_of_left_jobs_that_a_worker_remembers_are_bounded():
    left = LeftJobs(queue := Mock())
    left.tell("refund", "request.dry_run")
    assert queue.send.call_args.args[2:] == ("refund", "field", "request.dry_run")
    for number in range(2 * MOST_KINDS):
        left.tell(f"job-{number}")
    assert queue.send.call_count == MOST_KINDS + 1
    assert "no more" in queue.send.call_args.args[1]


@sqlite_only
def test_a_worker_on_a_second_name_fires_schedules_and_grows_beside_an_idle_store(project):
    jobs = project.load("worker/supervisor/apps/two_names")
    jobs.app.enqueue_many([jobs.slow.bind(), jobs.slow.bind()])
    project.worker("--connection", "same,idle", "--processes", "1:3")
    project.wait_for_marks("slow", 2)
    project.wait_for_marks("tick")


def test_two_names_of_one_store_share_its_queues_at_the_broker(tmp_path, monkeypatch):
    names = []
    monkeypatch.setattr(relay, "broker_of", lambda app, name: names.append(name))
    url, other = f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db"
    app = App(url, connections={"other": other, "same": url}, broker="amqp://localhost")
    app.connections()
    app.close()
    assert names == ["default", "other", "default"]
