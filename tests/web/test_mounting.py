import re
import sys

import pytest
from fastapi import FastAPI, HTTPException

from jobkeel.web import Caller, create_app
from tests.support.waiting import wait_until
from tests.support.web import Client, bearer, serving

pytestmark = pytest.mark.backends("sqlite")

DJANGO = """
import sys, django
from django.conf import settings
from django.http import HttpResponseRedirect
from django.urls import include, path
from jobkeel.web import Caller, server
from jobkeel.web.django import urls

settings.configure(
    INSTALLED_APPS=["jobkeel.django"],
    ROOT_URLCONF=__name__, SECRET_KEY="test", ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db",
                           "ATOMIC_REQUESTS": True}},
    MIDDLEWARE=["django.middleware.common.CommonMiddleware",
                "django.middleware.csrf.CsrfViewMiddleware"],
)
django.setup()
from jobkeel.django import app

def authorize(request):
    if "user" not in request.COOKIES:
        return HttpResponseRedirect("/sign-in")
    verdicts = {"admin": True, "auditor": Caller("auditor", read_only=True)}
    return verdicts.get(request.COOKIES["user"])

urlpatterns = [path("ops/jobs/", include(urls(app, authorize=authorize)))]

if sys.argv[1] == "wsgi":
    from wsgiref.simple_server import make_server
    from django.core.wsgi import get_wsgi_application
    site = make_server("127.0.0.1", 0, get_wsgi_application())
    print(f"http://127.0.0.1:{site.server_port}", flush=True)
    site.serve_forever()
else:
    from django.core.asgi import get_asgi_application
    listener = server.listen("127.0.0.1", 0)
    print(server.address(listener), flush=True)
    server.server(get_asgi_application()).run([listener])
"""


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
        assert "large.csv" in page.text and page.url.path.startswith("/ops/jobs/jobs/")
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
    (project.folder / "host.py").write_text(DJANGO)
    site = project.start(sys.executable, "host.py", protocol, JOBKEEL_TOKEN="from-the-environment")
    check_mounted(wait_until(lambda: re.search(r"(http://\S+)\n", site.output), 60)[1], app)


def test_behind_a_proxy_that_strips_a_path(app, serve):
    api = serve(app, server={"root_path": "/queue"})
    assert 'href="/queue/jobs"' in api.get("/").text
    assert api.submit().headers["location"].startswith("/queue/api/v1/jobs/")
