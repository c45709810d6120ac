"""Timelines, signals and retries, from the command line and over HTTP."""

import asyncio
import json
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner
from cryptography.fernet import Fernet

from jobkeel import Fail, current
from jobkeel.cli.root import main
from tests.web.conftest import serve  # noqa: F401

pytestmark = pytest.mark.backends("sqlite")


@pytest.fixture
def waiting(project):
    """The jobs' module, its fake queue, and a job with 52 steps that waits for a price."""
    jobs = project.load("steps/apps/approvals")
    with jobs.app.fake() as queue:
        handle = jobs.quote.enqueue("\x1b[2Jtea", 50)
        queue.advance()
        yield jobs, queue, handle


def test_commands(waiting, project):
    _, queue, handle = waiting

    def run(*words, status=0):
        result = CliRunner().invoke(main, ["-A", f"{project.module_name}:app", *words])
        assert result.exit_code == status, result.output
        return result.output

    shown = run("show", handle.id)
    assert "latest 40 steps" in shown
    assert (shown.count(" count "), "prepare" in shown) == (39, False)
    [child] = json.loads(run("jobs", "--parent", handle.id, "--json"))
    whole = run("show", handle.id, "--steps", "0")
    assert (child["id"] in whole, "\x1b" in whole) == (True, False)
    assert handle.id in run("show", child["id"])
    assert len(json.loads(run("show", handle.id, "--json"))["steps"]) == 53

    for bad in ("yes", "", "1 2", '"\udcff"', "[" * 100_000):
        assert "needs JSON" in run("signal", handle.id, "price", bad, status=1)
    assert "now waits for the signal 'price'" in run("signal", handle.id, "prise")
    run("signal", handle.id, "price", "-1")
    queue.advance()
    assert "is failed" in run("signal", handle.id, "price", "1", status=1)
    assert "It has: prepare" in run("retry", handle.id, "--from-step", "nothing", status=1)
    assert "by id" in run("retry", "all", "--from-step", "price", status=2)
    run("retry", handle.id, "--from-step", "price")
    run("signal", handle.id, "price", "0.1000000000000000000010")
    queue.advance()
    assert handle.result().endswith("tea: 0.1000000000000000000010")
    assert len(project.marks("prepared")) == 1


def test_the_api(waiting, serve):  # noqa: F811
    jobs, queue, handle = waiting
    api, path = serve(jobs.app), f"/api/v1/jobs/{handle.id}"
    first = api.get(f"{path}/steps").json()
    rest = api.get(f"{path}/steps", params={"cursor": first["next_cursor"]}).json()
    steps = [step.to_dict() for step in reversed(handle.info().steps)]
    assert (first["items"] + rest["items"], rest["next_cursor"]) == (steps, None)
    [child] = api.get("/api/v1/jobs", params={"parent": handle.id}).json()["items"]
    assert child["parent_id"] == handle.id

    def send(body, key="k", name="price"):
        headers = {"Idempotency-Key": key}
        return api.post(f"{path}/signals/{name}", content=body, headers=headers).status_code

    assert [send("{"), send("", name="cancel"), send("", name="a/b")] == [422, 202, 202]
    assert send(f'"{"x" * jobs.app.max_size}"') == 413
    assert [send("-1"), send(" -1\n"), send("2")] == [202, 202, 422]
    queue.advance()
    assert [send("-1"), send("2", key="new")] == [202, 409]
    assert api.post("/api/v1/jobs/nobody/signals/price").status_code == 404
    assert api.post(f"{path}/retry?from_step=nothing").status_code == 422
    assert api.post(f"{path}/retry?from_step={steps[0]['number']}").status_code == 202
    assert send("2", key="new") == 202
    queue.advance()
    assert handle.result().endswith("tea: 2")


def test_pages_of_any_size_add_up_to_the_timeline(kit):
    app, queue = kit
    child = app.job(lambda: 1, name="child")

    @app.step
    def flaky(number: int) -> int:
        if current().attempt < 3 + 2 * number:
            raise ValueError(number)
        return number

    @app.job(tries=9)
    def job() -> None:
        flaky(0)
        current().receive("go", bool)
        current().gather([child.bind(), child.bind()])
        with suppress(ValueError):
            flaky(50)
        current().sleep(1)
        current().receive("never", bool)

    handle = job.enqueue()
    queue.advance(3600)
    handle.signal("go", True)
    queue.advance(3600)
    whole = [step.to_dict() for step in handle.info().steps]
    assert len(whole) == 7
    assert [step.to_dict() for step in asyncio.run(handle.info().asteps())] == whole
    for size in range(1, 9):
        paged, before = handle.info().latest_steps(size)
        while before:
            page, before = handle.info().latest_steps(size, before)
            paged = page + paged
        assert [step.to_dict() for step in paged] == whole


def test_neither_the_api_nor_the_page_decrypts_a_step(backend, serve, monkeypatch):  # noqa: F811
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    app = backend.app()
    child = app.job(lambda: "hush", name="child")

    @app.step
    def read() -> str:
        return "hush"

    @app.step
    def refuse() -> None:
        raise Fail("hush")

    @app.job(encrypt=True)
    def job() -> None:
        read(), current().run(child.bind()), current().receive("word", str), refuse()

    with closing(app), app.fake() as queue:
        api, handle = serve(app), job.enqueue()
        api.post(f"/api/v1/jobs/{handle.id}/signals/word", json="hush")
        queue.advance()
        assert [step.result for step in handle.info().steps[:3]] == ["hush"] * 3
        for path in (f"/api/v1/jobs/{handle.id}/steps", f"/jobs/{handle.id}"):
            text = api.get(path).text
            assert ("hush" in text, "refuse" in text) == (False, True)
