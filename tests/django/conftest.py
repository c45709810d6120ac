"""A Django project in a temporary folder. Django is set up only in the processes that it starts."""

import sys
import textwrap
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.callers import open_site
from tests.support.project import PRELUDE, Project

SETTINGS = """
SECRET_KEY = "test"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["jobkeel.django", "shop"]
MIDDLEWARE = ["jobkeel.django.Middleware"]
"""
# Django asks for mysqlclient, which needs a compiler.
PYMYSQL = "import pymysql\npymysql.install_as_MySQLdb()\n"
MODELS = """
import uuid
from django.conf import settings
from django.db import models

class Sale(models.Model):
    note = models.CharField(max_length=20, default="")

    class Meta:
        db_table = settings.JOBKEEL["PREFIX"] + "_sale"

class Line(models.Model):
    pk = models.CompositePrimaryKey("code", "number")
    code = models.UUIDField(default=uuid.uuid4)
    number = models.IntegerField()

    class Meta:
        db_table = settings.JOBKEEL["PREFIX"] + "_line"
"""
JOBS = """
from django.db import connection, connections, transaction
from jobkeel.django import app
from shop.models import Line, Sale

@app.job
def bill(n: int) -> int:
    mark("bill", n=n)
    return n

@app.job(unique=True)
def read(sale: Sale) -> str:
    return sale.note

@app.job(on_missing="skip")
async def notes(sales: list[Sale], line: Line | None = None) -> list[str]:
    assert await Sale.objects.aexists()
    return [sale.note for sale in sales] + ([str(line.number)] if line else [])

@app.job
def backend_pid() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]

def billed():
    return sorted(job.args["n"] for job in app.jobs(name=bill.name))
"""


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
        self.environment = {"DJANGO_SETTINGS_MODULE": "settings"}
        own = {"PREFIX": site.store.prefix, "LEASE": 2}
        if site.store.name != site.dialect:
            own["URL"] = site.store.url
        databases = {"default": database_settings(site)}
        driver = PYMYSQL if site.dialect == "mysql" else ""
        self.add("settings.py", f"{driver}{SETTINGS}\nDATABASES = {databases}\nJOBKEEL = {own}\n")
        self.add("manage.py", "from django.core import management as m\n")
        self.add("manage.py", "m.execute_from_command_line()\n")
        self.add("urls.py", "urlpatterns = []\n")
        self.add("shop/__init__.py", "")
        self.add("shop/models.py", MODELS)
        prelude = PRELUDE.replace("app = App()", "HERE = HERE.parent")
        self.add("shop/jobs.py", prelude + JOBS)

    def add(self, name, source):
        (self.folder / name).parent.mkdir(exist_ok=True)
        with (self.folder / name).open("a") as file:
            file.write(textwrap.dedent(source))

    def finish(self, *command, status=0):
        process = self.start(sys.executable, *command)
        assert process.wait(120) == status, process.output
        return process.output

    def manage(self, *arguments, status=0):
        return self.finish("manage.py", *arguments, status=status)

    def script(self, source, status=0):
        """Run it after `migrate`, with the names of shop.jobs."""
        name = f"script{len(self.processes)}.py"
        self.add(name, "import django; django.setup()\nfrom shop.jobs import *\n")
        self.add(name, "from django.core.management import call_command\n")
        self.add(name, "call_command('migrate', run_syncdb=True, verbosity=0)\n")
        self.add(name, source)
        return self.finish(name, status=status)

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
