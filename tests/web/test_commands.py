import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.waiting import wait_until
from tests.support.web import Client, bearer

pytestmark = pytest.mark.backends("sqlite")


def start(project, *arguments, **environment):
    process = project.start(sys.executable, "-m", "jobkeel", *arguments, "--port", 0, **environment)
    link = wait_until(lambda: re.search(r"(http://127.0.0.1:\d+)(/\S*)\n", process.output), 60)
    return process, Client(link[1]), link[2]


def test_serve_prints_a_login_link_and_takes_its_limits_from_flags(project):
    project.load("support/apps/empty")
    process, client, link = start(project, "serve", "--rate-limit", 1, "--max-upload", "1K")
    token = link.partition("token=")[2]
    with client:
        assert client.get("/").status_code == 303
        assert "Overview" in client.get(link, follow_redirects=True).text
        client.headers.update(bearer(token))
        assert client.upload(b"a" * 1025).status_code == 413
        assert [client.submit().status_code for _ in range(2)] == [201, 429]
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert process.output.count(token) == 1 and "Traceback" not in process.output


def test_serve_never_prints_a_token_that_was_set(project):
    project.load("support/apps/empty")
    process, client, _ = start(project, "serve", JOBKEEL_TOKEN="sesame", JOBKEEL_READ_TOKEN="look")
    with client:
        assert client.get("/api/v1/workers", headers=bearer("look")).json() == {"items": []}
        assert client.get("/login?token=sesame").status_code == 303
    process.terminate()
    assert process.wait() == 0
    assert "sesame" not in process.output


def test_a_port_that_is_taken_is_a_plain_error(project):
    project.load("support/apps/empty")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = project.cli("serve", "--port", taken.getsockname()[1])
    assert ran.returncode == 1 and "--port" in ran.stderr and "Traceback" not in ran.stderr


def test_the_demo_shows_every_kind_of_work_and_leaves_nothing(project, app, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    process, client, link = start(project, "demo", JOBKEEL_APP=None, TMPDIR=str(temporary))

    def found(path, **filters):
        return client.get(f"/api/v1/{path}", params=filters).json()["items"]

    with client:
        client.get(link)
        wait_until(lambda: len(found("jobs", name="csv-import", state="succeeded")) == 2, 90)
        wait_until(lambda: found("jobs", name="orders.refund", state="failed"), 60)
        wait_until(lambda: any(job["attempts"] for job in found("jobs", name="stock.sync")), 60)
        wait_until(lambda: found("jobs", name="orders.invoice", state="succeeded"), 60)
        wait_until(lambda: found("batches"), 60)
        assert found("schedules") and len(found("workers")) == 1
    process.terminate()
    assert process.wait() == 0
    assert list(temporary.iterdir()) == app.jobs() == []


def test_the_demo_can_end_by_itself(project):
    ran = project.cli("demo", "--port", 0, "--max-time", "0.1s", JOBKEEL_APP=None)
    assert ran.returncode == 0 and "Stopped." in ran.stdout and ran.stderr == ""


def test_the_benchmark_of_pages_runs(request, tmp_path):
    script = request.config.rootpath / "benchmarks" / "pages.py"
    command = [script, f"sqlite:///{tmp_path}/b.db", "--jobs=500", "--repeat=1", "--limit=60000"]
    ran = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "/api/v1/jobs" in ran.stdout
