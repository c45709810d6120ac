"""`after_response()` and correlation ids, under ASGI and WSGI."""

import multiprocessing
import os
import signal
import sqlite3
from contextlib import closing
from wsgiref.util import setup_testing_defaults

import pytest

from jobkeel import App, current
from jobkeel.client import after_response
from jobkeel.middleware import ASGIMiddleware, WSGIMiddleware


@pytest.fixture
def job(tmp_path):
    app = App(f"sqlite:///{tmp_path}/jobs.db", outbox=f"sqlite:///{tmp_path}/site.db")
    return app.job(lambda: None, name="job")


def wsgi_get(application, **environ):
    setup_testing_defaults(environ)
    sent = {}
    body = WSGIMiddleware(application)(environ, lambda status, headers: sent.update(headers))
    return body, sent


def test_wsgi_releases_jobs_once_the_body_is_closed(job, tmp_path):
    app, handles = job.app, []

    def application(environ, start_response):
        start_response("200 OK", [])
        handles.append(job.bind().after_response(delay=600))
        app.chain(job.bind(), job.bind()).after_response()
        yield b"a"
        with closing(sqlite3.connect(tmp_path / "site.db")) as connection, connection:
            job.bind().after_response(tx=connection)

    body, headers = wsgi_get(application, HTTP_X_CORRELATION_ID="abc-1")
    assert list(body) == [b"a"]
    assert app.jobs(state="ready") == []
    body.close()
    assert sorted(info.state for info in app.jobs()) == ["ready", "ready", "scheduled", "waiting"]
    assert handles[0].info().state == "scheduled"
    assert {info.correlation_id for info in app.jobs()} == {headers["X-Request-ID"]} == {"abc-1"}
    assert job.enqueue().info().correlation_id is None


def test_a_duplicate_from_an_outbox_leaves_the_first_jobs_delay_alone(job, tmp_path):
    def application(environ, start_response):
        with closing(sqlite3.connect(tmp_path / "site.db")) as connection, connection:
            job.bind().after_response(tx=connection, id="reminder")
        return []

    first = job.bind().enqueue(id="reminder", delay=600)
    wsgi_get(application)[0].close()
    assert first.info().state == "scheduled"


@pytest.mark.parametrize("given", ["", "a b", "a\r\nSet-Cookie: x", "x" * 129, "\x1b[2J"])
def test_an_unfit_request_id_is_replaced(given):
    _, headers = wsgi_get(lambda _, start: start("200 OK", []) or [], HTTP_X_REQUEST_ID=given)
    assert len(headers["X-Request-ID"]) == 20 and headers["X-Request-ID"].isalnum()


def test_a_request_that_fails_still_releases_its_jobs(job):
    def application(environ, start_response):
        job.bind().after_response()
        raise KeyError

    with pytest.raises(KeyError):
        wsgi_get(application)
    assert [info.state for info in job.app.jobs()] == ["ready"]


async def test_asgi_releases_jobs_with_the_last_of_the_body(job):
    states = []

    async def note(*_):
        states.append([info.state for info in job.app.jobs()])

    async def application(scope, receive, send):
        await job.bind().aafter_response()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "more_body": True})
        await send({"type": "http.response.body"})
        await note()  # where a framework runs its background tasks

    await ASGIMiddleware(application)({"type": "http", "headers": []}, None, note)
    assert states == [["scheduled"]] * 3 + [["ready"]]


@pytest.mark.filterwarnings("ignore:Using `httpx`")
def test_fastapi_with_a_session_that_commits_after_the_response(job, tmp_path):
    from fastapi import Depends, FastAPI
    from fastapi.testclient import TestClient
    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import sessionmaker

    from jobkeel.sqlalchemy import install

    api, maker = FastAPI(), sessionmaker(create_engine(f"sqlite:///{tmp_path}/site.db"))
    api.add_middleware(ASGIMiddleware)
    install(job.app, maker)

    def session():
        with maker.begin() as begun:
            yield begun

    @api.get("/{fail}")
    def endpoint(fail: bool, session=Depends(session)):
        session.execute(text("SELECT 1"))
        job.bind().after_response()
        assert not fail

    with TestClient(api, raise_server_exceptions=False) as client:
        assert client.get("/true").status_code == 500
        request_id = client.get("/false").headers["X-Request-ID"]
    assert [(info.state, info.correlation_id) for info in job.app.jobs()] == [("ready", request_id)]


def test_the_id_follows_the_jobs_that_a_job_enqueues():
    app, seen = App("sync://"), []
    child = app.job(lambda: seen.append(current().correlation_id), name="child")
    parent = app.job(lambda: child.enqueue() and None, name="parent")
    wsgi_get(lambda *_: [parent.enqueue()], HTTP_X_REQUEST_ID="r1")
    assert seen == ["r1"]


@pytest.mark.backends("sqlite")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_job_runs_although_its_requests_process_died(project, monkeypatch):
    monkeypatch.setattr(after_response, "FALLBACK_DELAY", 0.5)
    jobs = project.load("transactions/apps/work")

    def application(environ, start_response):
        jobs.work.bind().after_response()
        os.kill(os.getpid(), signal.SIGKILL)

    victim = multiprocessing.get_context("fork").Process(target=wsgi_get, args=(application,))
    victim.start()
    victim.join()
    assert [info.state for info in jobs.app.jobs()] == ["scheduled"]
    project.worker()
    project.wait_for_marks("run")
