import signal
import sys

import pytest

from tests.support.project import copy_module, is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")


def test_a_change_lets_running_jobs_finish_and_a_syntax_error_is_outlived(project):
    jobs = project.load_version("worker/supervisor/apps/versioned", 1)
    # With byte code, which an edit of equal size within one second would otherwise get.
    worker = project.worker("--reload", PYTHONDONTWRITEBYTECODE=None)
    running = jobs.version.enqueue("a")
    project.wait_for_marks("start")
    project.load_version("worker/supervisor/apps/versioned", 2)
    wait_until(lambda: "changed. Reloading." in worker.output)
    project.release("a")
    assert running.result(30) == 1
    assert len(running.info().attempts) == 1
    assert jobs.version.enqueue().result(30) == 2

    (project.folder / f"{project.module_name}.py").write_text("def broken(:\n")
    wait_until(lambda: "Waiting for a change." in worker.output)
    assert "SyntaxError" in worker.output
    meanwhile = jobs.version.enqueue()
    project.load_version("worker/supervisor/apps/versioned", 3)
    assert meanwhile.result(30) == 3

    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0
    assert not any(is_alive(mark["pid"]) for mark in project.marks())
    assert "Traceback" not in worker.output


def test_a_job_that_outlasts_the_grace_goes_back_and_runs_on_the_new_code(project):
    jobs = project.load_version("worker/supervisor/apps/versioned", 1)
    project.worker("--reload", "--grace", "0.1")
    handle = jobs.version.enqueue("a")
    project.wait_for_marks("start")
    project.load_version("worker/supervisor/apps/versioned", 2)
    project.wait_for_marks("start", 2)
    project.release("a")
    assert handle.result(30) == 2
    assert [attempt.outcome for attempt in handle.info().attempts] == ["interrupted", "succeeded"]


def test_a_script_that_imports_the_code_first_outlives_an_error_too(project):
    """As manage.py does, before it hands over to the command."""
    jobs = project.load_version("worker/supervisor/apps/versioned", 1)
    copy_module("cli/apps/manage", project.folder / "manage.py")
    worker = project.start(sys.executable, "manage.py", "work", "--reload", "--processes", "1")
    assert jobs.version.enqueue().result(30) == 1
    (project.folder / f"{project.module_name}.py").write_text("import no_such_module\n")
    wait_until(lambda: "Waiting for a change." in worker.output)
    assert "no_such_module" in worker.output
    project.load_version("worker/supervisor/apps/versioned", 2)
    assert jobs.version.enqueue().result(30) == 2
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0


@pytest.mark.parametrize(
    ("module", "flag", "extra"),
    [("watchfiles", "--reload", "reload"), ("prometheus_client", "--metrics-port=0", "metrics")],
)
def test_a_missing_extra_is_named(project, module, flag, extra):
    project.load("support/apps/empty")
    code = f"import sys; sys.modules[{module!r}] = None; from jobkeel.cli import main; main()"
    process = project.start(sys.executable, "-c", code, "work", flag)
    assert process.wait(30) == 1
    assert f"[{extra}]" in process.output
    assert "Traceback" not in process.output
