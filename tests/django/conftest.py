"""A Django project in a temporary folder. Django is set up only in the processes that it starts."""

import json
import sys
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.callers import open_site
from tests.support.project import Project, copy_module


def database_settings(site):
    if site.dialect == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": site.url[len("sqlite:///") :]}
    parts = urlsplit(site.url)
    return {
        "ENGINE": f"django.db.backends.{'mysql' if site.dialect == 'mysql' else 'postgresql'}",
        "NAME": parts.path[1:],
        "USER": unquote(parts.username or ""),
        "PASSWORD": unquote(parts.password or ""),
        "HOST": parts.hostname,
        "PORT": parts.port,
        "CONN_MAX_AGE": None,
        "TEST": {"NAME": f"{site.store.prefix}_database"},
    }


class DjangoProject(Project):
    def __init__(self, folder, site):
        super().__init__(folder, site.store)
        self.site = site
        own = {"PREFIX": site.store.prefix, "LEASE": 2}
        if site.store.name != site.dialect:
            own["URL"] = site.store.url
        self.environment = {
            "DJANGO_SETTINGS_MODULE": "settings",
            "TEST_DATABASES": json.dumps({"default": database_settings(site)}),
            "TEST_JOBKEEL": json.dumps(own),
        }
        for name in ("settings", "manage", "run_script"):
            self.copy(name, f"{name}.py")
        self.copy("models", "shop/models.py")
        self.copy("jobs", "shop/jobs.py")
        self.add("shop/__init__.py", "")
        self.add("urls.py", "urlpatterns = []\n")

    def copy(self, name, path):
        copy_module(f"django/apps/{name}", self.folder / path)

    def add(self, name, source):
        """Append text that is itself the test's input, such as a wrong setting."""
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open("a") as file:
            file.write(source)

    def finish(self, *command, status=0):
        process = self.start(sys.executable, *command)
        assert process.wait(120) == status, process.output
        return process.output

    def manage(self, *arguments, status=0):
        return self.finish("manage.py", *arguments, status=status)

    def migrate(self):
        self.finish("run_script.py")

    def script(self, name, status=0):
        """Run apps/scripts/<name>.py after `migrate`."""
        self.copy(f"scripts/{name}", f"{name}.py")
        return self.finish("run_script.py", f"{name}.py", status=status)

    def worker(self, *flags):
        return self.start(sys.executable, "manage.py", "jobkeel", "work", "--processes", 1, *flags)


@pytest.fixture(params=["sqlite"])
def shop(request, tmp_path):
    """The parameter is the project's database, and after a "+", the store if that is another."""
    dialect, _, store = request.param.partition("+")
    with open_site(dialect, store or dialect, tmp_path) as site:
        project = DjangoProject(tmp_path, site)
        try:
            yield project
        finally:
            project.close()
