"""Finding the interpreter and the App, from scripts and under real web servers."""

import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from jobkeel.spawn.launch_spec import interpreter
from tests.support.project import copy_module
from tests.support.servers import free_port, program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")


def test_a_script_that_is_its_own_app(site):
    copy_module("spawn/apps/guarded_script", site.folder / "tools" / "my-script.py")
    script = site.start(sys.executable, "tools/my-script.py")
    assert script.wait(90) == 0
    assert script.output.strip() == sys.prefix


def test_a_script_without_a_main_guard_does_not_multiply_its_jobs(site):
    copy_module("spawn/apps/unguarded_script", site.folder / "script.py")
    assert site.start(sys.executable, "script.py").wait(60) == 0
    site.wait_for_exit()
    assert 'if __name__ == "__main__"' in site.log
    assert (site.started, sum(site.backend.app(spawn=False).counts().values())) == (1, 1)


def test_jobs_in_a_module_that_the_apps_own_does_not_import(site):
    package = site.folder / "shop"
    package.mkdir()
    (package / "__init__.py").touch()
    copy_module("spawn/apps/shop_core", package / "core.py")
    copy_module("spawn/apps/shop_tasks", package / "tasks.py")
    code = "from shop.tasks import one; print(one.enqueue().result(60))"
    script = site.start(sys.executable, "-c", code)
    assert script.wait(90) == 0
    assert script.output == "1\n"


def test_an_app_that_the_environment_names(site):
    site.load("spawn/apps/one")
    site.environment["TEST_MODULE"] = site.module_name
    copy_module("spawn/apps/entry", site.folder / "entry.py")
    code = f"from {site.module_name} import one; one.enqueue().result(60)"
    assert site.start(sys.executable, "-c", code, JOBKEEL_APP="entry:app").wait(90) == 0
    assert site.marks("in")


def test_the_interpreter_is_never_the_web_server(monkeypatch):
    for executable in ("/usr/bin/uwsgi", "", "/elsewhere/bin/python3"):
        monkeypatch.setattr(sys, "executable", executable)
        found = Path(interpreter())
        assert found.is_relative_to(sys.prefix) and found.name.startswith("python")


@pytest.mark.parametrize("server", ["gunicorn", "uwsgi"])
def test_under_a_web_server_that_is_then_killed(site, server):
    executable = program(server, Path(sys.executable).parent)
    site.load("support/apps/empty")
    copy_module("spawn/apps/web", site.folder / "web.py")
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "gunicorn": ["--bind", address, "--preload", "web:application"],
        "uwsgi": ["--http-socket", address, "--master", "--wsgi-file", "web.py", "-H", sys.prefix],
    }
    web = site.start(executable, *flags[server], HOME=str(site.folder))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request():
        assert web.poll() is None
        with suppress(urllib.error.URLError), direct.open(f"http://{address}/") as response:
            return response.read().decode()

    job_id = wait_until(request)
    assert len(web.children()) == 1  # its own worker process, and no zombie
    web.crash()
    (worker,) = wait_until(site.spawned)
    assert not worker.net_connections()  # the server's port is free again
    site.release("web")
    site.wait_for_exit()
    assert site.app.get(job_id).result == sys.prefix


def test_a_django_project(site):
    (site.folder / "shop").mkdir()
    (site.folder / "shop" / "__init__.py").touch()
    copy_module("spawn/apps/django_jobs", site.folder / "shop" / "jobs.py")
    copy_module("spawn/apps/django_settings", site.folder / "settings.py")
    code = "import django; django.setup(); from shop.jobs import one; one.enqueue().result(60)"
    script = site.start(sys.executable, "-c", code, DJANGO_SETTINGS_MODULE="settings")
    assert script.wait(90) == 0
    assert "started for jobkeel.django:app" in site.log
