"""No job pays for a shutdown, a broken log, a slow provider or the worker's container."""

import math
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest

from jobkeel import system
from jobkeel.client.operations import live_workers
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
WORK = (sys.executable, "-m", "jobkeel", "work", "--processes", "1")


@pytest.fixture
def jobs(project):
    return project.load("worker/apps/troubled")


def outcomes(handle):
    return [attempt.outcome for attempt in handle.info().attempts]


def terminate(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


@pytest.mark.parametrize("flags", [("--processes", 3), ("--threads", 3)])
@pytest.mark.parametrize("first", ["supervisor", "subprocesses"])
def test_a_shutdown_that_kills_a_subprocess_spends_no_try(project, jobs, flags, first):
    worker, handles = project.worker(*flags), []
    # One by one: a fork in one thread can make `Popen` hang in another.
    for job in (jobs.convert, jobs.aconvert, jobs.compute):
        handles.append(job.enqueue())
        marks = project.wait_for_marks("subprocess", len(handles))
    if first == "supervisor":
        worker.terminate()
        wait_until(lambda: "Stopping" in worker.output)
    terminate(mark["subprocess"] for mark in marks)
    project.wait_for_marks("ended", 3)
    terminate({mark["pid"] for mark in marks})
    if first == "subprocesses":
        worker.terminate()
    assert worker.wait(30) == 0
    assert [outcomes(handle) for handle in handles] == [["interrupted"]] * 3


def test_a_shutdown_excuses_only_the_jobs_that_its_signal_reached(project, jobs):
    failing, dying = jobs.fail_by_itself.enqueue(), jobs.die_of_sigterm.enqueue()
    worker = project.worker("--processes", 2)
    marks = project.wait_for_marks("waiting", 2)
    terminate([worker.pid, *(mark["pid"] for mark in marks if mark.get("unprotected"))])
    project.release("failure")
    assert worker.wait(30) == 0
    assert (outcomes(failing), outcomes(dying)) == (["failed"], ["interrupted"])


@pytest.mark.parametrize("redirection", ["| true", ">/dev/full 2>&1", "2>&1 | true"])
def test_a_log_that_cannot_be_written_fails_no_job(project, jobs, redirection):
    handles = [jobs.echo.enqueue()] if "|" in redirection else []
    handles.append(jobs.chatter.enqueue())
    script = f'{{ "$@" --stop-when-empty; echo $? >status; }} {redirection}'
    project.start("sh", "-c", script, "sh", *WORK).wait(30)
    assert [outcomes(handle) for handle in handles] == [["succeeded"]] * len(handles)
    assert (project.folder / "status").read_text() == "0\n"


@pytest.mark.parametrize("flags", [("--processes", 3), ("--threads", 3)])
def test_a_provider_loads_outside_the_timeout(project, jobs, flags):
    handles = [jobs.embed.enqueue(), jobs.aembed.enqueue()]
    project.worker(*flags)
    project.wait_for_marks("loading", 2)
    clock = jobs.aclock.enqueue()
    project.wait_for_state(clock, "failed")
    project.release("model")
    for handle in handles:
        project.wait_for_state(handle, "succeeded")
        assert outcomes(handle) == ["succeeded"]

    hung = jobs.embed.enqueue(hang=True)
    project.wait_for_state(hung, "failed")
    lines = Path(jobs.__file__).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if "the line that hangs" in line)
    wait_until(lambda: f"at {jobs.__file__}:{number} " in project.processes[0].output)


def test_a_cancel_stops_a_provider(project, jobs):
    handles = [jobs.embed.enqueue(), jobs.aembed.enqueue()]
    project.worker()
    project.wait_for_marks("loading", 2)
    for handle in handles:
        handle.cancel()
        project.wait_for_state(handle, "cancelled")
    project.wait_for_marks("left")


def test_a_worker_refuses_a_patched_process(project, jobs):
    result = project.cli("work", PATCH="1")
    assert result.returncode == 1
    assert "gevent has patched" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_worker_is_unhealthy_until_a_child_is_ready(project, jobs):
    project.worker(CHILDREN_HANG="1")
    connection = project.app.connection()
    wait_until(lambda: any(worker.unready > 2 for worker in live_workers(connection)))
    assert "cannot start a child" in project.cli("health", "--within", 2).stdout
    project.release("import")
    wait_until(lambda: all(not worker.unready for worker in live_workers(connection)))
    assert project.cli("health").returncode == 0


def test_the_apps_log_level_is_kept(project, jobs):
    handle = jobs.echo.enqueue()
    result = project.cli("work", "--once", LEVEL="WARNING")
    assert outcomes(handle) == ["succeeded"]
    assert "succeeded" not in result.stdout


def test_as_the_first_process_it_collects_orphans_and_obeys_signals(project, jobs):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user may not make a PID namespace")
    outer = project.start(*unshare, *WORK)
    project.wait_for_state(jobs.leave_orphans.enqueue(), "succeeded")
    [first] = psutil.Process(outer.pid).children()
    wait_until(lambda: len(first.children()) == 2)  # one child for each kind of job
    crashing = jobs.exit_with_seven.enqueue()
    wait_until(lambda: outcomes(crashing))
    assert "exited with code 7" in str(crashing.info().attempts[0].error)
    first.terminate()
    assert outer.wait(30) == 0


@pytest.mark.parametrize(
    ("membership", "kind", "root", "files", "quotas"),
    [
        ("0::/", "cgroup2", "/", {"cpu.max": "50000 100000"}, [0.5]),
        ("0::/a/b", "cgroup2", "/", {"a/b/cpu.max": "max 9", "a/cpu.max": "15 10"}, [1.5]),
        ("0::/", "cgroup2", "/", {}, []),
        ("2:cpu,x:/c", "cgroup", "/c", {"cpu.cfs_quota_us": "9", "cpu.cfs_period_us": "9"}, [1]),
        ("2:cpu:/", "cgroup", "/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "9"}, []),
    ],
)
def test_the_default_number_of_processes_follows_the_quota(
    tmp_path, monkeypatch, membership, kind, root, files, quotas
):
    mount = f"9 8 0:1 {root} {tmp_path} rw shared:1 - {kind} cgroup rw"
    for name, text in {"cgroup": membership, "mountinfo": mount, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "THIS_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert list(system.cpu_quotas()) == quotas
    assert system.processor_count() == (math.ceil(quotas[0]) if quotas else 64)


def test_two_names_for_one_store_are_served_once(project):
    jobs = project.load("worker/apps/one_store")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    handle = jobs.once.enqueue()
    project.worker("--processes", 2, "--metrics-port", port)
    project.wait_for_marks("tick", 2)
    project.release("once")
    project.wait_for_state(handle, "succeeded")
    assert len(project.marks("started")) == 1

    def values(name, label=""):
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            lines = response.read().decode().splitlines()
        return [float(x.split()[-1]) for x in lines if x.startswith(name) and label in x]

    assert values("jobkeel_worker_lease_held") == [1, 1]  # under each name
    wait_until(lambda: sum(values("jobkeel_worker_runs_total", ".once")) == 1)
