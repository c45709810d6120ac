import json
import logging
import re

import pytest
from cryptography.fernet import Fernet

from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.worker.logs import JsonFormatter, TextFormatter

pytestmark = pytest.mark.backends("sqlite")


def run(project, call, *flags):
    token = correlation_id.set("order-7")
    handle = call().enqueue()
    correlation_id.reset(token)
    ended = project.cli("work", "--processes", "1", "--stop-when-empty", *flags)
    assert ended.returncode == 0, ended.stderr
    return handle.id, ended.stdout + ended.stderr


def test_json_lines_carry_the_job_and_its_correlation_id(project):
    project.environment["TEST_LOGGING"] = "basic"
    jobs = project.load("telemetry/apps/logged")
    job_id, output = run(project, lambda: jobs.pay.bind(5), "--log-format", "json")
    lines = [json.loads(line) for line in output.splitlines()]
    own = [line for line in lines if line["logger"] == "shop"]
    events = [line for line in lines if "event" in line]
    assert [(line["message"], line["amount"]) for line in own] == [("paying 5", 5)] * 2
    assert [(line["event"], line["level"], line["attempt"]) for line in events] == [
        ("retrying", "warning", 1),
        ("failed", "error", 2),
    ]
    for line in own + events:
        assert (line["job_id"], line["correlation_id"]) == (job_id, "order-7")
    assert "in pay" in events[-1]["traceback"]


def test_a_failure_inside_a_library_points_to_the_projects_own_line(project):
    jobs = project.load("telemetry/apps/logged")
    _, output = run(project, jobs.parse.bind)
    path, number = re.search(r"  failed .* at (\S+):(\d+)", output).groups()
    assert project.folder.joinpath(path).read_text().split("\n")[int(number) - 1].endswith('("{")')


def test_a_failed_jobs_line_leads_to_its_traceback(project):
    jobs = project.load("telemetry/apps/logged")
    job_id, output = run(project, lambda: jobs.pay.bind(5))
    assert f"[{job_id} order-7] paying 5" in output
    assert "\x1b" not in output
    assert not re.search(r"^\S+  succeeded", output, re.MULTILINE)
    line = re.search(r"^\S+  failed .*", output, re.MULTILINE)[0]
    path, number = re.search(r" at (\S+):(\d+)", line).groups()
    assert (
        "raise ValueError" in project.folder.joinpath(path).read_text().split("\n")[int(number) - 1]
    )
    shown = project.cli(*re.search(r"see: jobkeel (.*)\)", line)[1].split())
    assert "raise ValueError" in shown.stdout


def test_the_apps_own_handlers_learn_of_the_job(project):
    project.environment["TEST_LOGGING"] = "files"
    jobs = project.load("telemetry/apps/logged")
    job_id, output = run(project, jobs.greet.bind)
    plain = (project.folder / "plain").read_text()
    assert f"shop says [{job_id} order-7] hello\n" in plain
    assert (project.folder / "aware").read_text() == f"{job_id}|order-7|hello\n"
    assert "jobkeel says succeeded" in plain
    assert output.count("succeeded") == 1


def test_an_encrypted_jobs_error_stays_out_of_the_log(project, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    jobs = project.load("telemetry/apps/charge")
    _, output = run(project, lambda: jobs.charge.bind("4242-secret"), "--log-format", "json")
    assert "ValueError: <encrypted>" in output
    assert "4242-secret" not in output


def test_any_message_and_any_extra_make_one_json_line():
    loop = []
    loop.append(loop)
    extra = {"odd": object(), "loop": loop, "lone": "\ud800", "nested": {"a": [1]}, "level": 0}
    record = logging.makeLogRecord({"msg": "a\nb \ud800", "levelname": "INFO", **extra})
    text = JsonFormatter().format(record)
    line = json.loads(text)
    assert "\n" not in text
    assert (line["message"], line["level"], line["nested"]) == ("a\nb \\ud800", "info", {"a": [1]})
    assert (line["loop"], line["lone"]) == ("[[...]]", "\\ud800")


def test_a_message_cannot_forge_a_line_or_steer_the_terminal():
    record = logging.makeLogRecord({"msg": "a\x1b[2J\n12:00:00  failed", "levelno": logging.INFO})
    assert TextFormatter(colour=False).format(record)[10:] == "a\\x1b[2J\n  12:00:00  failed"
