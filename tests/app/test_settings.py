"""An App's settings, its default store, its jobs' names, and what importing it costs."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from jobkeel import App, ConfigurationError
from jobkeel.app import settings
from tests.support.project import copy_module


def python(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    run = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_an_argument_beats_the_environment_which_beats_the_default(monkeypatch):
    def chosen(app):
        return app.targets["default"], app.prefix, app.lease, app.spawn, app.outbox, app.max_size

    assert chosen(App()) == (None, "jobkeel", 15, False, None, 2**20)
    given = {"URL": "sync://", "PREFIX": "a", "LEASE": "3", "SPAWN": "6", "MAX_SIZE": "9"}
    for name, value in {**given, "OUTBOX": "sqlite:///a.db"}.items():
        monkeypatch.setenv(f"JOBKEEL_{name}", value)
    assert chosen(App()) == ("sync://", "a", 3, 6, "sqlite:///a.db", 9)
    own = {"prefix": "b", "lease": timedelta(seconds=4), "spawn": False, "max_size": 5}
    app = App("redis://x", outbox="mysql://y/z", **own)
    assert chosen(app) == ("redis://x", "b", 4, False, "mysql://y/z", 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("URL", "postgre://user:secret@host/db"),
        ("URL", "jobs.db"),
        ("PREFIX", "a; DROP TABLE"),
        ("LEASE", "soon"),
        ("LEASE", "0"),
        ("LEASE", "nan"),
        ("SPAWN", "maybe"),
        ("MAX_SIZE", "0"),
        ("MAX_SIZE", "inf"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(monkeypatch, name, value):
    monkeypatch.setenv(f"JOBKEEL_{name}", value)
    with pytest.raises(ConfigurationError, match=f"(?i){name}") as caught:
        App()
    assert "secret" not in str(caught.value)


def test_a_job_has_one_name_and_one_store_however_its_file_is_run(tmp_path):
    root, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    (root / "shop").mkdir(parents=True)
    elsewhere.mkdir()
    for name in ("pyproject.toml", "shop/__init__.py"):
        (root / name).touch()
    copy_module("app/apps/script", root / "shop" / "jobs.py")
    server = f"import runpy; print(runpy.run_path({str(root / 'shop/jobs.py')!r}, "
    assert python("-c", server + "run_name='uwsgi_file_x')['work'].name)", cwd=elsewhere) == (
        "shop.jobs.work"
    )
    assert not (root / ".jobkeel").exists()  # creating an App opens nothing
    assert python(root / "shop" / "jobs.py", cwd=elsewhere) == "shop.jobs.work"
    assert python("-m", "shop.jobs", cwd=root) == "shop.jobs.work"
    folder = root / ".jobkeel"
    assert len(App(f"sqlite:///{folder}/jobs.db").jobs()) == 2
    assert (folder.stat().st_mode & 0o777, (folder / ".gitignore").read_text()) == (0o700, "*\n")
    assert list(elsewhere.iterdir()) == []


def test_where_the_default_store_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    (tmp_path / ".git").mkdir()  # a home that is under version control is no project
    assert settings.project_root(tmp_path / "scripts" / "one.py") == tmp_path / "scripts"
    with pytest.raises(ConfigurationError, match="Set JOBKEEL_URL"):
        settings.project_root(tmp_path / "lib" / "site-packages" / "shop" / "jobs.py")
    with pytest.raises(ConfigurationError, match=r"Cannot make .* Set JOBKEEL_URL"):
        settings.private_folder(tmp_path / "absent" / "one.py")


def test_importing_loads_no_framework_or_driver(tmp_path):
    source = "import sys, jobkeel, jobkeel.middleware; jobkeel.App(); print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in python("-c", source, cwd=tmp_path).split()}
    heavy = (
        "django sqlalchemy fastapi starlette flask pydantic sqlite3 psycopg asyncpg pymysql redis "
        "pika pyarrow cryptography opentelemetry click rich asyncio"
    )
    assert "msgspec" in loaded
    assert not loaded & set(heavy.split())
