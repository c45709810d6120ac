import re
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI, HTTPException

from jobkeel.csv_import import uploads
from jobkeel.web import Caller, create_app
from tests.support.project import copy_module
from tests.support.waiting import wait_until
from tests.support.web import Client, bearer, serving

pytestmark = pytest.mark.backends("sqlite")


def check_mounted(address, app):
    """The dashboard is at /ops/jobs, and a cookie of the host's names the user."""
    with Client(f"{address}/ops/jobs") as client:
        assert client.get("/").headers["location"] == "/sign-in"
        client.cookies["user"] = "stranger"
        for path in ("/", "/api/v1/jobs", "/metrics"):
            assert client.get(path, headers=bearer("from-the-environment")).status_code == 403
        client.cookies["user"] = "auditor"
        assert "Read-only" in client.get("/").text
        assert client.post("/actions/pause-all").status_code == 403

        client.cookies["user"] = "admin"
        links = set(re.findall(r'(?:href|src)="([^"#]+)"', client.get("/").text))
        assert len(links) > 10
        for link in links:
            assert link.startswith("/ops/jobs/")
            assert client.get(address + link).status_code == 200
        assert client.post("/actions/pause-all").status_code == 403
        assert client.submit().status_code == 403
        paused = client.press("pause", "mail", back="/queues")
        assert paused.url.path == "/ops/jobs/queues" and "The queue is paused" in paused.text
        assert app.paused().paused == {"mail"}

        created = client.submit(headers={"X-CSRF-Token": client.csrf()})
        assert client.get(address + created.headers["location"]).json()["name"] == "noop"
        file = {"file": ("large.csv", b"n\n" + b"1\n" * 100_000)}
        page = client.post("/csv", data={"csrf": client.csrf()}, files=file, follow_redirects=True)
        assert "large.csv" in page.text and page.url.path.startswith("/ops/jobs/csv/")
        upload = uploads.location(app.connection(), page.url.path.rpartition("/")[2])
        assert Path(upload).read_bytes() == file["file"][1]
        sent = client.post("/api/v1/jobs/csv", files=file, headers={"X-CSRF-Token": client.csrf()})
        assert sent.status_code == 201
        assert client.get("/api/v1/openapi.json").json()["servers"] == [{"url": "/ops/jobs"}]


def test_under_a_path_of_an_asgi_app(app, monkeypatch):
    async def authorize(request):
        if "user" not in request.cookies:
            raise HTTPException(303, headers={"Location": "/sign-in"})
        verdicts = {"admin": True, "auditor": Caller("auditor", read_only=True)}
        return verdicts.get(request.cookies["user"], "anything else that is true")

    monkeypatch.setenv("JOBKEEL_TOKEN", "from-the-environment")
    site = FastAPI()
    site.mount("/ops/jobs", create_app(app, authorize=authorize))
    with serving(site) as address:
        check_mounted(address, app)


@pytest.mark.parametrize("protocol", ["wsgi", "asgi"])
def test_under_a_path_of_a_django_project(project, app, protocol):
    copy_module("web/apps/django_host", project.folder / "host.py")
    site = project.start(sys.executable, "host.py", protocol, JOBKEEL_TOKEN="from-the-environment")
    check_mounted(wait_until(lambda: re.search(r"(http://\S+)\n", site.output), 60)[1], app)


def test_behind_a_proxy_that_strips_a_path(app, serve):
    api = serve(app, server={"root_path": "/queue"})
    assert 'href="/queue/jobs"' in api.get("/").text
    assert api.submit().headers["location"].startswith("/queue/api/v1/jobs/")
