import json
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from configparser import ConfigParser

import pytest

from tests.support.project import Project
from tests.support.servers import free_port, program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")

AWKWARD = "a ;b #c 100% 'it's\" $HOME `id` %(here)s"


@pytest.fixture
def project(backend, tmp_path):
    folder = tmp_path / "Ana's 100% $hop"
    folder.mkdir()
    made = Project(folder, backend)
    yield made
    made.close()


def printed(project, *arguments, **environment):
    ended = project.cli("config", *arguments, **environment)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def bare(project, *command):
    """Start a command as a process manager would: with none of the App's settings."""
    return project.start(*command, **dict.fromkeys(project.environment))


def start_supervisord(project, section):
    folder = project.folder.parent
    (folder / "worker.conf").write_text(section)
    (folder / "supervisord.conf").write_text(
        f"[supervisord]\nnodaemon=true\nlogfile={folder}/log\npidfile={folder}/pid\n"
        f"childlogdir={folder}\n[include]\nfiles=worker.conf\n"
    )
    return bare(project, program("supervisord"), "-c", folder / "supervisord.conf")


@pytest.fixture
def supervisord(project):
    started = []
    yield lambda section: started.append(start_supervisord(project, section)) or started[-1]
    for process in started:  # its programs have process groups of their own
        for child in process.children() if process.poll() is None else ():
            child.kill()
        process.crash()


def test_under_supervisord_restarts_lose_no_job_repeat_none_and_spend_no_try(project, supervisord):
    project.environment["JOBKEEL_LEASE"] = "15"
    jobs = project.load("cli/apps/managed")
    section = printed(project, "supervisor", "--processes", "2", "--quiet", JOBKEEL_NOTE=AWKWARD)
    manager = supervisord(section)
    seen = jobs.report.enqueue("JOBKEEL_NOTE").result(60)
    assert seen == [AWKWARD, str(project.folder)]
    handles = []

    def load_until(condition):
        def feed():
            if len(handles) - len(project.marks("step")) < 100:
                numbers = range(len(handles), len(handles) + 50)
                handles.extend(jobs.app.enqueue_many(map(jobs.step.bind, numbers)))
            return any(map(condition, project.marks("step")))

        wait_until(feed, 60)

    load_until(lambda mark: mark["number"] > 20)
    first = project.marks("step")[0]["supervisor"]
    project.load_version("cli/apps/managed", 2)
    assert project.cli("restart").returncode == 0
    load_until(lambda mark: mark["version"] == 2)
    assert {mark["supervisor"] for mark in project.marks("step")} == {first}
    manager.send_signal(signal.SIGHUP)  # it stops the worker, and starts another
    load_until(lambda mark: mark["supervisor"] != first)

    wait_until(lambda: jobs.app.counts()["succeeded"] == len(handles) + 1, 60)
    ran = Counter(mark["number"] for mark in project.marks("step"))
    assert ran == Counter(range(len(handles)))
    for info in jobs.app.jobs(limit=None):
        assert [attempt.outcome for attempt in info.attempts] == ["succeeded"]
    manager.terminate()
    assert manager.wait(60) == 0
    assert "SIGKILL" not in manager.output
    assert jobs.app.workers() == []


def test_supervisord_waits_for_a_job_to_go_back_and_reads_secrets_from_a_file(project, supervisord):
    jobs = project.load("cli/apps/managed")
    section = printed(project, "supervisor", "--grace=0.2", "--processes=1", JOBKEEL_SECRET="x")
    (project.folder / "jobkeel.env").write_text("JOBKEEL_SECRET='from the file'\n")
    manager = supervisord(section)
    assert jobs.report.enqueue("JOBKEEL_SECRET").result(60)[0] == "from the file"
    handle = jobs.held.enqueue()
    project.wait_for_marks("held")
    manager.terminate()
    assert manager.wait(60) == 0
    assert "SIGKILL" not in manager.output
    info = handle.info()
    assert (info.state, [attempt.outcome for attempt in info.attempts]) == (
        "ready",
        ["interrupted"],
    )


@pytest.mark.parametrize(
    ("manager", "stop_time"),
    [
        ("supervisor", "stopwaitsecs=130\n"),
        ("systemd", "TimeoutStopSec=130\n"),
        ("pm2", '"kill_timeout": 130000\n'),
        ("cron", "--grace 2m"),
    ],
)
def test_stop_times_follow_the_grace_and_no_secret_is_printed(project, manager, stop_time):
    project.load("support/apps/empty")
    secrets = {
        "JOBKEEL_URL": f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop",
        "JOBKEEL_UPLOADS": "s3://bucket/uploads?secret=hunter2",
        "JOBKEEL_KEYS": "hunter2",
        "JOBKEEL_TOKEN": "hunter2",
    }
    ended = project.cli("config", manager, "--grace", "2m", **secrets)
    assert stop_time in ended.stdout
    assert "hunter2" not in ended.stdout + ended.stderr
    assert "jobkeel.env" in ended.stdout
    assert "Set JOBKEEL_KEYS, JOBKEEL_UPLOADS, JOBKEEL_URL in" in ended.stderr
    assert ("Cannot look for stored schedules" in ended.stderr) == (manager == "cron")


def test_systemd_accepts_the_unit_and_its_command_works(project):
    jobs = project.load("cli/apps/managed")
    flags = ["--queue", "50% $off,default", "--once"]
    unit = printed(project, "systemd", *flags, JOBKEEL_NOTE=AWKWARD, JOBKEEL_SECRET="x")
    path = project.folder.parent / "jobkeel-worker.service"
    path.write_text(unit)
    verify = [program("systemd-analyze"), "verify", path]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert verified.returncode == 0
    assert path.name not in verified.stderr, verified.stderr

    unit = unit.replace("%%", "%")
    parsed = ConfigParser(strict=False, interpolation=None)
    parsed.read_string(unit)
    service = parsed["Service"]
    variables = [shlex.split(line)[0] for line in re.findall(r"(?m)^Environment=(.*)", unit)]
    handle = jobs.report.bind("JOBKEEL_NOTE").enqueue(queue="50% $off")
    command = shlex.split(service["ExecStart"].replace("$$", "$"))
    assert bare(project, "env", *variables, *command).wait(60) == 0
    assert handle.result(0) == [AWKWARD, service["WorkingDirectory"]]


def test_the_systemd_unit_never_starts_without_its_secrets(project):
    project.load("support/apps/empty")
    unit = printed(project, "systemd", JOBKEEL_SECRET="x")
    (line,) = re.findall(r"(?m)^ExecStartPre=(.*)", unit)
    guard = shlex.split(line.replace("%%", "%").replace("$$", "$"))
    refused = subprocess.run(guard, env={}, capture_output=True, text=True)
    assert refused.returncode != 0
    assert f"JOBKEEL_SECRET: set it in {project.folder}/jobkeel.env" in refused.stderr
    assert subprocess.run(guard, env={"JOBKEEL_SECRET": "x"}).returncode == 0


def test_node_loads_the_pm2_file_and_its_command_works(project):
    jobs = project.load("cli/apps/managed")
    path = project.folder / "worker.config.js"
    path.write_text(printed(project, "pm2", "--once", JOBKEEL_NOTE=AWKWARD))
    load = [program("node"), "-p", "JSON.stringify(require(process.argv[1]))", path]
    (process,) = json.loads(subprocess.check_output(load))["apps"]
    handle = jobs.report.enqueue("JOBKEEL_NOTE")
    assert bare(project, process["script"], *process["args"]).wait(60) == 0
    assert handle.result(0) == [AWKWARD, process["cwd"]]


def cron_command(table):
    """What cron would give the shell: a bare % ends the command."""
    line = table.splitlines()[-1].removeprefix("* * * * * ")
    return ["/bin/sh", "-c", "cd / && " + re.split(r"(?<!\\)%", line)[0].replace("\\%", "%")]


def test_the_cron_line_empties_the_queue_and_never_runs_without_its_secrets(project):
    jobs = project.load("cli/apps/managed")
    settings = {"JOBKEEL_NOTE": AWKWARD, "JOBKEEL_SECRET": "x"}
    command = cron_command(printed(project, "cron", "--processes=1", **settings))
    handle = jobs.report.enqueue("JOBKEEL_NOTE")
    refused = bare(project, *command)
    assert refused.wait(60) != 0
    assert f"JOBKEEL_SECRET: set it in {project.folder}/jobkeel.env" in refused.output

    (project.folder / "jobkeel.env").write_text("JOBKEEL_SECRET='x'\n")
    jobs.held.enqueue()
    first = bare(project, *command)
    project.wait_for_marks("held")
    assert bare(project, *command).wait(60) == 0  # the next minute's
    project.release("it")
    assert first.wait(60) == 0
    assert first.output == ""  # or cron would send mail
    assert handle.result(0) == [AWKWARD, str(project.folder)]


def test_an_app_that_a_pyproject_further_up_names_is_found_again(project):
    jobs = project.load("cli/apps/managed")
    target = project.environment.pop("JOBKEEL_APP")
    (project.folder / "pyproject.toml").write_text(f'[tool.jobkeel]\napp = "{target}"\n')
    (project.folder / "below").mkdir()
    script = f"cd below && {shlex.quote(sys.executable)} -m jobkeel config cron --processes=1"
    printing = project.start("sh", "-c", script)
    assert printing.wait(60) == 0
    handle = jobs.step.enqueue(1)
    assert bare(project, *cron_command(printing.output)).wait(60) == 0
    assert handle.info().state == "succeeded"


def test_under_cron_a_worker_with_schedules_stays_up(project):
    project.load("cli/apps/scheduled")
    assert "--stop-when-empty" not in printed(project, "cron")


def test_under_cron_a_stored_schedule_keeps_the_worker_up_too(project):
    app = project.load("support/apps/empty").app
    assert "--stop-when-empty" in printed(project, "cron")
    app.save_schedule("often", 10, app.call("noop"))
    assert "--stop-when-empty" not in printed(project, "cron")


def test_in_spawn_mode_cron_leaves_no_daemon_even_for_schedules(project):
    project.load("cli/apps/scheduled")
    assert "--stop-when-empty" in printed(project, "cron", JOBKEEL_SPAWN="true")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["supervisor", "--procesess", "2"], 2, "--processes"),
        (["systemd", "--reload"], 2, "jobkeel restart"),
        (["systemd", "--name", "a]\n[b"], 2, "--name takes"),
        (["systemd", "--user", "a\nUser=root"], 1, "control character"),
    ],
)
def test_wrong_flags_are_refused(project, arguments, code, message):
    project.load("support/apps/empty")
    ended = project.cli("config", *arguments)
    assert (ended.returncode, ended.stdout) == (code, "")
    assert message in ended.stderr
