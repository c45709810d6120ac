"""Relative paths in settings are fixed when the App is made."""

from contextlib import closing
from urllib.parse import unquote

import pytest

from jobkeel import App
from jobkeel.csv_import import uploads
from jobkeel.stores import urls


def test_a_later_change_of_folder_moves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = App("sqlite:///a.db", connections={"b": "sqlite:///b.db"}, outbox="sqlite:///c.db")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    with closing(app):
        app.migrate()
    assert {file.name for file in tmp_path.glob("*.db")} == {"a.db", "b.db", "c.db"}
    assert list(elsewhere.iterdir()) == []
    for place in ("files", "file://files"):
        assert uploads.storage(app, place) == str(tmp_path / "files")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql:///shop?sslrootcert=system&sslcert={}tls/a.pem&sslkey=/b.pem",
        "mysql://u:p@host/shop?unix_socket={}run/socket&ssl_ca={}ca.pem",
        "rediss://host/0?ssl_ca_certs={}ca.pem&password=ca.pem",
        "amqps://host/?ssl_options={'ca_certs': '{}ca.pem', 'server_hostname': 'host'}",
    ],
)
def test_files_in_a_url_start_at_the_folder(url, tmp_path):
    anchored = urls.anchored(url.replace("{}", ""), tmp_path / "a b")
    assert unquote(anchored) == url.replace("{}", f"{tmp_path}/a b/")


@pytest.mark.backends("sqlite")
def test_children_use_the_workers_store_though_its_folder_has_changed(project, monkeypatch):
    project.environment["JOBKEEL_URL"] = "sqlite:///relative.db"
    monkeypatch.chdir(project.folder)
    jobs = project.load("app/apps/wandering")
    jobs.first.enqueue()
    assert project.worker("--stop-when-empty").wait(60) == 0
    assert [job.state for job in jobs.app.jobs()] == ["succeeded"] * 2
    assert list((project.folder / "elsewhere").glob("*.db")) == []
