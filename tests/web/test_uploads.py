import http.client
import io
from pathlib import Path

import fsspec
import pytest

from jobkeel.csv_import import upload_cells as ownership
from jobkeel.csv_import import uploads
from jobkeel.errors import StoreUnavailable
from jobkeel.policy import http_quota
from tests.support.backends import STORES
from tests.support.waiting import wait_until
from tests.support.web import TOKEN

pytestmark = pytest.mark.backends("sqlite")
CSV = b"price,city\n1.5,Lisbon\n2,\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "uploads"


@pytest.fixture
def api(app, jobs, serve, folder):
    return serve(app, uploads=str(folder), max_upload=100_000)


def stored(folder):
    return list(folder.glob("*"))


def leftover_cells(app):
    store = app.connection().store
    return store.scan_cells(ownership.ORPHANED_UPLOAD, 9) + store.scan_cells(ownership.UPLOAD, 9)


@pytest.mark.backends(*STORES)
def test_a_file_is_imported_and_goes_with_its_job(api, app, jobs, folder):
    created = api.upload(CSV, filename="../../prices.csv")
    uploads.sweep(app.connection())
    jobs.run()
    assert created.status_code == 201 and str(folder) not in created.text
    assert stored(folder) == [folder / f"{created.json()['id']}.csv"]
    assert api.get(f"{created.headers['location']}/result").json()["columns"][0]["sum"] == 3.5
    app.forget(created.json()["id"])
    assert stored(folder) == leftover_cells(app) == []


def test_by_default_files_are_beside_the_sqlite_file_and_private(app, serve, tmp_path):
    serve(app).upload(CSV)
    assert len(stored(tmp_path / "jobs.db-uploads")) == 1
    assert (tmp_path / "jobs.db-uploads").stat().st_mode & 0o077 == 0


def test_storage_may_be_any_fsspec_url(app, jobs, serve, tmp_path):
    place = f"memory://{tmp_path.name}"
    job_id = serve(app, uploads=place).upload(CSV).json()["id"]
    jobs.run()
    assert app.get(job_id).result["rows"] == 2
    assert len(fsspec.filesystem("memory").find(place)) == 1
    app.forget(job_id)
    assert fsspec.filesystem("memory").find(place) == []


def test_a_file_that_a_user_named_is_never_removed(app, tmp_path):
    (own := tmp_path / "own.csv").write_bytes(CSV)
    app.forget(app.registry["csv-import"].enqueue(str(own)).id)
    assert own.exists()


def test_an_option_settles_an_ambiguous_file(api, app, jobs):
    content = b"day,n\n01/02/2026,1\n03/04/2026,2\n"
    unsure = api.upload(content, delimiter="").json()["id"]
    settled = api.upload(content, date_order="dmy", last_line="2").json()["id"]
    jobs.run()
    assert "date_order" in app.get(unsure).error and len(app.get(unsure).attempts) == 1
    assert app.get(settled).result["columns"][0]["max"] == "2026-02-01"


def test_bad_parts_are_refused_and_store_nothing(api, app, folder):
    for part in (
        {"date_order": "day first"},
        {"header_line": "one"},
        {"header_line": "9" * 30},
        {"encoding": "base64"},
        {"max_columns": "1000000"},
        {"source": "own.csv"},
    ):
        answer = api.upload(CSV, **part)
        assert answer.status_code == 422, part
    assert api.post("/api/v1/jobs/csv", data={"file": "own.csv"}).status_code == 422
    assert stored(folder) == app.jobs() == []


def test_the_limits_of_a_file_are_the_servers(app, jobs, serve):
    job_id = serve(app, max_columns=1).upload(CSV).json()["id"]
    jobs.run()
    assert "max_columns" in app.get(job_id).error


def test_a_replay_stores_no_second_file(api, folder):
    assert [api.upload(CSV, key="k").status_code for _ in range(2)] == [201, 200]
    assert api.upload(CSV + b"3,Oslo\n", key="k").status_code == 422
    assert api.upload(CSV, key="k", delimiter=";").status_code == 422
    assert len(stored(folder)) == 1


def test_the_size_limit_is_exact(api, folder):
    assert [api.upload(b"a" * size).status_code for size in (100_000, 100_001)] == [201, 413]
    assert len(stored(folder)) == 1


@pytest.mark.parametrize("header", [("Transfer-Encoding", "chunked"), ("Content-Length", 10**9)])
def test_a_large_upload_is_refused_before_its_end_is_sent(api, folder, header):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=60)
    connection.putrequest("POST", "/api/v1/jobs/csv")
    connection.putheader("Authorization", f"Bearer {TOKEN}")
    connection.putheader("Content-Type", "multipart/form-data; boundary=b")
    connection.putheader(*header)
    connection.endheaders()
    start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    if "chunked" in header:
        connection.send(b"%x\r\n%s\r\n" % (200_000, start.ljust(200_000, b"a")))
    assert connection.getresponse().status == 413
    connection.close()
    assert stored(folder) == []


def test_a_file_goes_when_its_submission_fails_after_all(api, app, folder, monkeypatch):
    def refuse(unit, job_id):
        assert stored(folder)
        raise http_quota.TooManyPending(1)

    monkeypatch.setattr(ownership, "adopt", refuse)
    assert api.upload(CSV).status_code == 503
    assert stored(folder) == leftover_cells(app) == app.jobs() == []


def test_a_file_stays_when_only_the_commits_answer_is_lost(api, app, folder, monkeypatch):
    store = app.connection().store
    commit = store.commit

    def lose_answer(changes):
        commit(changes)
        if changes.added:
            raise StoreUnavailable("no answer")

    monkeypatch.setattr(store, "commit", lose_answer)
    assert api.upload(CSV).status_code == 503
    assert len(stored(folder)) == len(app.jobs()) == 1


def test_storage_that_refuses_gives_503_and_no_job(api, app, folder):
    folder.write_text("a file, where the folder should be")
    assert api.upload(CSV).status_code == 503
    assert leftover_cells(app) == app.jobs() == []


def test_a_missing_file_names_the_setting(api, app, jobs, folder):
    job_id = api.upload(CSV).json()["id"]
    stored(folder)[0].unlink()
    jobs.run()
    assert "JOBKEEL_UPLOADS" in app.get(job_id).error


def test_a_worker_removes_what_dead_processes_left(project, serve, folder):
    app = project.load("web/apps/dying_uploader").app
    job_id = serve(app, uploads=str(folder)).upload(CSV).json()["id"]
    uploads.save(app.connection(), str(folder), "arriving", io.BytesIO(CSV))
    assert project.call("leave_files_behind", folder, job_id).wait() == -9
    assert len(stored(folder)) == 3 and app.jobs() == []
    project.worker()
    wait_until(lambda: len(leftover_cells(app)) == 1)
    assert [Path(file).name for file in stored(folder)] == ["arriving.csv"]
