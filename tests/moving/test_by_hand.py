"""Jobs by id and by name, `jobkeel run`, and a worker for the length of a block."""

import asyncio
import signal
import sys
from decimal import Decimal

import pytest

from jobkeel import App, ConfigurationError, InvalidArguments, JobNotFound, WrongState
from tests.support.project import copy_module, is_alive
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.backends("sqlite")


@pytest.fixture
def jobs(project):
    return project.load("moving/apps/by_hand")


@on_sqlite
def test_a_program_without_the_code_calls_by_name_within_the_limits(project, jobs, app):
    first, second = (
        app.call(jobs.sync_account.name, account=7, name=name).enqueue() for name in "ab"
    )
    later = app.call(jobs.price.name, amount="1.10").enqueue(delay=3600)
    assert app.registry.get(jobs.price.name) is None
    project.worker("--threads", "3")
    project.wait_for_marks("began")
    asyncio.run(app.arun_now(later.id))
    assert jobs.app.handle(later.id).result(30) == Decimal("2.20")
    assert asyncio.run(app.ahandle(later.id)).result(30) == "2.20"
    assert [each["name"] for each in project.marks("began")] == ["a"]
    project.release("a")
    project.release("b")
    assert first.result(30) == second.result(30) == {"account": 7}
    with pytest.raises(WrongState, match="no delay or backoff"):
        app.run_now(later.id)


@on_sqlite
def test_a_bad_name_id_or_argument_is_refused(jobs, app):
    with pytest.raises(InvalidArguments, match="amount"):
        jobs.app.call(jobs.price.name)
    with pytest.raises(InvalidArguments, match="amount"):
        app.call("elsewhere", amount=object())
    with pytest.raises(InvalidArguments, match="a,b"):
        app.call("elsewhere", **{"a,b": 1})
    with pytest.raises(ConfigurationError, match="name"):
        app.call("")
    with pytest.raises(JobNotFound):
        app.handle("none")


@pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
def test_run_gives_one_job_the_terminal_and_stores_its_outcome(project, jobs, app):
    other = jobs.ask.bind().enqueue(delay=3600)
    handle = app.call(jobs.ask.name).enqueue(delay=3600)
    ran = project.cli("run", handle.id, input="typed\n")
    assert ran.returncode == 0, ran.stderr
    assert (handle.result(0), other.info().state, app.workers()) == ("typed", "scheduled", [])
    assert {state: n for state, n in app.counts().items() if n} == {"succeeded": 1, "scheduled": 1}


@on_sqlite
def test_run_opens_the_debugger_where_the_job_fails(project, jobs):
    handle = jobs.divide.enqueue(0)
    handle.cancel()
    ran = project.cli("run", handle.id, "--pdb", input="p secret_sauce.upper()\nq\n")
    assert ran.returncode == 1
    assert "ATTEMPT 1" in ran.stdout
    assert "ZeroDivisionError" in ran.stderr
    assert handle.info().state == "failed"


@on_sqlite
def test_run_holds_the_limits_of_its_job_and_hands_it_back_on_ctrl_c(project, jobs):
    first, second = (jobs.sync_account.enqueue(7, name) for name in "ab")
    process = project.start(sys.executable, "-m", "jobkeel", "run", first.id)
    project.wait_for_marks("began")
    assert "is running" in project.cli("run", first.id).stderr
    assert "limits has no room" in project.cli("run", second.id).stderr
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 1
    assert (first.info().state, first.info().record.failures) == ("ready", 0)
    project.release("a")
    project.release("b")
    project.worker()
    assert first.result(30) == second.result(30)


@on_sqlite
def test_a_script_runs_its_own_jobs(project):
    script = copy_module("moving/apps/script", project.folder / "script.py")
    process = project.start(sys.executable, script, JOBKEEL_APP=None)
    assert process.wait(90) == 0
    assert "square: 49" in process.output


@on_sqlite
def test_leaving_an_async_block_waits_for_the_running_job(project, jobs, monkeypatch):
    for name, value in project._options({})["env"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("JOBKEEL_APP")

    async def serve():
        async with jobs.app.worker(processes=1, queue=["default"]):
            assert len(await jobs.app.aworkers()) == 1
            handle = await jobs.sync_account.aenqueue(7, "a")
            await asyncio.to_thread(project.wait_for_marks, "began")
            asyncio.get_running_loop().call_later(0.2, project.release, "a")
        return handle

    assert asyncio.run(serve()).info().state == "succeeded"
    assert jobs.app.workers() == []
    monkeypatch.setenv("JOBKEEL_PREFIX", "another")
    with pytest.raises(ConfigurationError, match="could not start"), jobs.app.worker():
        pass


@on_sqlite
def test_the_worker_ends_with_a_program_that_is_killed(project, jobs):
    process = project.call("work_for_ever")
    project.wait_for_marks("working")
    [worker] = jobs.app.workers()
    process.crash()
    wait_until(lambda: not is_alive(worker.pid), 30, "the worker's end")


def test_flags_are_checked_even_where_no_worker_is_needed():
    app = App("sync://")
    with app.worker(processes="1:2", backoff=[1, 2], queue={"a": 3, "b": 1}):
        assert app.call("noop").enqueue().info().state == "succeeded"
    for flags in ({"threads": 0}, {"reload": True}, {"thread": 2}):
        with pytest.raises(ConfigurationError, match=next(iter(flags))), app.worker(**flags):
            pass
