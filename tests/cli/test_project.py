import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from jobkeel.cli import main
from jobkeel.cli.root import COMMANDS, SECTIONS
from tests.support.commands import invoke

NAMES = " ".join(COMMANDS.values()).split()
REFERENCE = Path(__file__).parents[2] / "docs" / "commands.md"
EXTRAS = (
    "psycopg pymysql redis pika fastapi starlette pydantic uvicorn jinja2 fsspec pyarrow chardet "
    "prometheus_client django sqlalchemy opentelemetry cryptography watchfiles"
)


def python(folder, *arguments):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def follow(folder, printed):
    """Run the commands that another printed, and return all that they print."""
    commands = re.findall(r"(?:^  |with: )(jobkeel .*)$", printed, re.MULTILINE)
    results = [python(folder, "-m", *shlex.split(command)) for command in commands]
    assert results and all(result.returncode == 0 for result in results), results
    return "".join(result.stdout for result in results)


def test_what_init_and_new_job_print_just_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search(r"jobs\.greet +default +succeeded", follow(tmp_path, invoke("init").stdout))
    added = python(tmp_path, "-m", "jobkeel", "new-job", "SendInvoice", "--async", "--queue", "q")
    follow(tmp_path, added.stdout)
    assert "@app.job(queue='q')\nasync def send_invoice" in (tmp_path / "jobs.py").read_text()


def test_init_adds_to_a_project_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[project]\nname = "shop" # mine')
    Path("jobs.py").write_text("mine = 1\n")
    assert "--module" in invoke("init", code=1).stderr
    assert "--module" in invoke("init", "--module", "queue", code=1).stderr
    invoke("init", "--module", "chores")
    assert "already" in invoke("init", "--module", "more", code=1).stderr
    assert sorted(os.listdir()) == ["chores.py", "jobs.py", "pyproject.toml"]  # noqa: PTH208
    assert Path("jobs.py").read_text() == "mine = 1\n"
    settings = tomllib.loads(Path("pyproject.toml").read_text())
    assert settings == {"project": {"name": "shop"}, "tool": {"jobkeel": {"app": "chores:app"}}}


@pytest.mark.backends("sqlite")
def test_new_job_goes_above_the_main_block_and_replaces_nothing(project, run):
    module = project.write('def taken(): ...\n\nif __name__ == "__main__":\n    pass\n')
    run("new-job", "taken", code=1)
    run("new-job", "class", code=2)
    run("new-job", "send-mail")
    text = Path(module.__file__).read_text()
    assert text.index("def taken") < text.index("def send_mail") < text.index("if __name__")


def test_with_no_app_the_error_names_the_cure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("status", "migrate"):
        assert "jobkeel init" in invoke(command, code=1).stderr
    invoke("nonsense", code=2)


def test_an_endless_value_is_a_usage_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "200 bytes" in invoke("init", "--module", "a" * 300, code=2).stderr
    assert "not a size" in invoke("work", "--max-memory", "9" * 400, code=2).stderr


def test_help_groups_every_command_and_needs_no_extra(tmp_path):
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(NAMES)
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({EXTRAS.split()}))\n"
        "from jobkeel.cli import main; main()"
    )
    shown = python(tmp_path, "-c", script, "--help")
    assert shown.returncode == 0, shown.stderr
    assert all(f"\n  {name} " in shown.stdout for name in NAMES)
    assert all(f"\n{title}:" in shown.stdout for title in SECTIONS)
    assert "jobkeel[csv]" in python(tmp_path, "-c", script, "csv", "a.csv").stderr


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_has_each_command_with_its_flags(name):
    page = REFERENCE.read_text()
    section = re.search(rf"^### `{name}[ `].*?(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)[0]
    if "(#filters)" in section:
        section += re.search(r"^## Filters.*?(?=^##)", page, re.MULTILINE | re.DOTALL)[0]
    command = main.get_command(click.Context(main), name)
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = {flag for each in options if not each.hidden for flag in each.opts if flag[1] == "-"}
    assert flags <= set(re.findall(r"--[a-z-]+", section))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["worker"], "Did you mean 'workers' or 'work'?"),
        (["stauts"], "Did you mean 'status'"),
        (["zzz"], "No such command 'zzz'."),
        (["work", "-A", "jobs"], "-A goes before the command: jobkeel -A module:app work"),
        (["jobs", "--app=jobs"], "--app goes before the command"),
    ],
)
def test_a_slip_in_the_command_line_gets_its_cure(arguments, message):
    assert message in invoke(*arguments, code=2).stderr
