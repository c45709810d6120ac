"""The Compose stack, with no Docker engine: its files are validated, and its commands are run."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobkeel.cli.config import stop_time
from tests.support.scraping import DEPLOY, Scrape
from tests.support.servers import free_port
from tests.support.waiting import wait_until

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def test_the_stack_needs_no_settings_and_listens_on_loopback_only(compose):
    services = compose.services()
    expected = {"postgres", "rabbitmq", "migrate", "api", "worker", "prometheus", "grafana"}
    assert services.keys() == expected
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert len(ports) == 3
    assert all("127.0.0.1" in str(port) for port in ports)
    worker = services["worker"]
    grace = float(worker["command"][worker["command"].index("--grace") + 1])
    assert worker["stop_grace_period"] == f"{stop_time(grace)}s"


def test_production_has_https_memory_limits_and_no_default_secret(compose):
    compose.fill_in()
    services = compose.services()
    assert "development" not in str(services).replace(str(compose.folder), "")
    assert all(service["mem_limit"] for service in services.values())
    public = {
        name
        for name, service in services.items()
        if any("127.0.0.1" not in str(port) for port in service.get("ports", ()))
    }
    assert public == {"caddy"}

    compose.fill_in(JOBKEEL_TOKEN="")
    refused = compose.config()
    assert refused.returncode != 0
    assert "JOBKEEL_TOKEN" in refused.stderr
    defaults = re.findall(r"\$\{(\w+):-development", (DEPLOY / "compose.yaml").read_text())
    required = re.findall(r"\$\{(\w+):\?", (DEPLOY / "compose.production.yaml").read_text())
    assert set(defaults) <= set(required)


def test_the_dockerfile_names_what_exists_and_drops_root():
    for line in re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", DOCKERFILE):
        assert all((DEPLOY.parent / source).exists() for source in line.split()), line
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    extras = re.search(r'"\.\[(.*)\]"', DOCKERFILE)[1].split(",")
    assert set(extras) <= project["optional-dependencies"].keys()
    assert int(re.findall(r"(?m)^USER (.*)", DOCKERFILE)[-1]) > 0


@pytest.mark.backends("rabbitmq")
def test_the_stacks_commands_run_as_plain_processes_and_pass_the_smoke_test(compose, project):
    compose.fill_in()
    services, port, metrics_port = compose.services(), free_port(), free_port()
    here = {"0.0.0.0": "127.0.0.1", "8000": str(port), "9464": str(metrics_port)}

    def start(name, command=None, **changes):
        environment = {
            **services[name]["environment"],
            **project.backend.environment,
            "JOBKEEL_APP": re.search(r"JOBKEEL_APP=(\S+)", DOCKERFILE)[1],
            "JOBKEEL_UPLOADS": str(project.folder / "uploads"),
            "JOBKEEL_LEASE": None,
            "PYTHONPATH": str(compose.folder / "app"),
            "PATH": PATH,
        }
        words = command or services[name]["command"]
        words = [re.sub("|".join(map(re.escape, here)), lambda m: here[m[0]], w) for w in words]
        return project.start(*words, **environment | changes)

    def probe(name):
        return start(name, services[name]["healthcheck"]["test"][1:]).wait(60)

    def smoke(*flags, **changes):
        command = [str(compose.folder / "smoke.py"), "http://127.0.0.1:8000", *flags]
        process = start("api", command, **changes)
        return process.wait(90), process.output

    assert start("migrate").wait(60) == 0
    api = start("api")
    code, said = smoke(JOBKEEL_TOKEN="wrong")
    assert (code, said) == (1, "The API refused the token (401). Set JOBKEEL_TOKEN.\n")
    code, said = smoke("--timeout=0")
    assert code == 1
    assert "but it is ready" in said
    assert (probe("api"), probe("worker")) == (0, 1)

    worker = start("worker")
    code, said = smoke()
    assert code == 0, said
    assert probe("worker") == 0
    wait_until(lambda: Scrape.of(metrics_port)("jobkeel_jobs", state="succeeded") == 2)
    worker.terminate()
    api.terminate()
    assert worker.wait(35) == 0
    api.wait(35)
    for line in (api.output + worker.output).splitlines():
        assert json.loads(line)["level"] == "info", line


@pytest.fixture
def roll_back(compose, tmp_path):
    """Run the script against a `docker` that writes its calls down, and fails those that match."""
    docker = tmp_path / "docker"
    docker.write_text(
        '#!/bin/sh\necho "$RELEASE: $*" >> calls\ncase "$*" in *"$FAILING"*) exit 1;; esac\n'
    )
    docker.chmod(0o755)
    compose.fill_in(RELEASE="new")

    def run(*arguments, failing="nothing"):
        environment = {"PATH": f"{tmp_path}:{PATH}", "FAILING": failing}
        command = [compose.folder / "rollback.sh", *arguments]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        calls = compose.folder / "calls"
        return ended, calls.read_text().splitlines() if calls.exists() else []

    return run


def test_a_rollback_checks_switches_records_and_tests(compose, roll_back):
    before = (compose.folder / ".env").read_text()
    ended, calls = roll_back("old")
    assert ended.returncode == 0, ended.stderr
    assert calls == [
        "old: image inspect jobkeel-app:old",
        "old: compose run --rm --no-deps -T worker jobkeel status",
        "old: compose up --detach --no-build --no-deps api worker",
        "old: compose exec -T api python -",
    ]
    after = compose.folder / ".env"
    assert after.read_text() == before.replace("RELEASE=new\n", "") + "RELEASE=old\n"
    assert after.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "failing", "message"),
    [
        ([], "nothing", "Usage"),
        (["a b\nX=1"], "nothing", "Usage"),
        (["old"], "inspect", "no image"),
        (["old"], "status", "cannot read the store"),
    ],
)
def test_a_rollback_that_cannot_work_changes_nothing(
    compose, roll_back, arguments, failing, message
):
    ended, calls = roll_back(*arguments, failing=failing)
    assert ended.returncode != 0
    assert message in ended.stderr
    assert not any(" up " in call for call in calls)
    assert "RELEASE=new\n" in (compose.folder / ".env").read_text()


def test_a_rollback_fails_if_no_job_gets_through(roll_back):
    ended, _ = roll_back("old", failing="exec")
    assert ended.returncode == 1
    assert "did not get through" in ended.stderr
