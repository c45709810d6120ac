import json
from decimal import Decimal

import pytest

from jobkeel import App
from jobkeel.web.api import schemas
from tests.support.backends import STORES

pytestmark = pytest.mark.backends("sqlite")


def assert_problem(response, status, words=""):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


def test_a_submitted_job_runs_and_gives_its_bare_result(api, jobs):
    created = api.submit("add", args={"a": 2, "b": 3})
    location = created.headers["location"]
    assert (created.status_code, created.json()["state"]) == (201, "ready")
    assert created.json().keys() == schemas.Job.model_fields.keys()
    assert_problem(api.get(f"{location}/result"), 409, "ready")
    jobs.run()
    assert api.get(f"{location}/result").json() == 5
    assert [run["outcome"] for run in api.get(location).json()["attempts"]] == ["succeeded"]
    assert api.submit(delay=600).json()["state"] == "scheduled"


def test_a_decimal_keeps_every_digit(api, app):
    body = '{"name": "pay", "args": {"amount": 12345678901234567890.123456789}}'
    created = api.post("/api/v1/jobs", content=body).json()
    assert app.get(created["id"]).args == {"amount": Decimal("12345678901234567890.123456789")}


def test_bad_submissions_name_the_cause_and_store_nothing(api, app):
    for body, words in [
        ({"name": "add", "args": {"a": "two"}}, "$.a"),
        ({"name": "add", "args": {}}, "missing a required argument"),
        ({"name": "add", "args": {"a": 1, "c": 1}}, "unknown argument 'c'"),
        ({"name": "add", "args": [1]}, "$.args"),
        ({"name": "private"}, "http=True"),
        ({"name": "unknown"}, "http=True"),
        ({"name": "csv-import", "args": {"source": "some/file.csv"}}, "http=True"),
        ({"name": "noop", "delay": -1}, "delay"),
        ({"name": "noop", "delay": 1e300}, "delay"),
        ({"name": "noop", "delay": float("nan")}, "not a job"),
        ({"name": "noop", "queue": "other"}, "queue"),
        ({"name": "fail", "args": {"why": "\ud800"}}, "not a job"),
    ]:
        assert_problem(api.post("/api/v1/jobs", content=json.dumps(body)), 422, words)
    nested = '{"name": "fail", "args": {"why": %s}}' % ("[" * 20_000 + "]" * 20_000)
    for content in (b"", b"{", b'{"name": "\xff"}', nested):
        assert_problem(api.post("/api/v1/jobs", content=content), 422)
    assert app.jobs() == []


def test_a_job_that_is_too_large_gets_413(api, app):
    for extra in (100, 200_000):
        assert_problem(api.submit("fail", args={"why": "x" * (app.max_size + extra)}), 413)


def test_retry_and_cancel_need_the_right_state(api, jobs):
    failed = api.submit("fail", args={"why": "no"}).headers["location"]
    jobs.run()
    assert_problem(api.get(f"{failed}/result"), 409, "Fail: no")
    assert_problem(api.post(f"{failed}/cancel"), 409)
    retried = api.post(f"{failed}/retry")
    assert (retried.status_code, retried.json()["state"]) == (202, "ready")
    assert_problem(api.post(f"{failed}/retry"), 409)
    cancelled = api.post(f"{failed}/cancel")
    assert (cancelled.status_code, cancelled.json()["state"]) == (202, "cancelled")
    assert_problem(api.post("/api/v1/jobs/absent/retry"), 404)
    assert_problem(api.get("/api/v1/absent"), 404)
    assert_problem(api.get(f"{failed}/retry"), 405)


def test_an_id_may_hold_slashes(api, jobs):
    jobs.add.bind(1).enqueue(id="order/7 ?#")
    jobs.run()
    assert api.get("/api/v1/jobs/order%2F7%20%3F%23").json()["id"] == "order/7 ?#"
    assert api.get("/api/v1/jobs/order%2F7%20%3F%23/result").json() == 2


def walk(api, path, between=lambda: None, **filters):
    ids, cursor = [], ""
    while cursor is not None:
        page = api.get(path, params={**filters, "cursor": cursor, "limit": 3}).json()
        ids += [item["id"] for item in page["items"]]
        cursor = page["next_cursor"]
        between()
    return ids


@pytest.mark.backends(*STORES)
def test_paging_misses_and_repeats_nothing_while_jobs_come_and_finish(api, app, jobs):
    ids = [handle.id for handle in app.enqueue_many(map(jobs.add.bind, range(9)), tags=["t"])]
    paid = jobs.pay.enqueue(Decimal(1)).id

    def churn():
        jobs.run()
        jobs.private.enqueue()

    assert walk(api, "/api/v1/jobs", churn) == [paid, *reversed(ids)]
    assert walk(api, "/api/v1/jobs", tag="t", state="succeeded") == ids[::-1]
    assert walk(api, "/api/v1/jobs", name="pay") == walk(api, "/api/v1/jobs", queue="money")
    assert walk(api, "/api/v1/jobs", name="pay") == [paid]
    assert walk(api, "/api/v1/jobs", name="\0") == []
    assert api.get("/api/v1/batches", params={"cursor": "\0"}).json()["items"] == []


def test_empty_parameters_are_absent_and_wrong_ones_are_named(api):
    api.submit()
    assert len(api.get("/api/v1/jobs?state=&queue=&name=&tag=&cursor=&limit=").json()["items"]) == 1
    for name, value in {"state": "done", "limit": "0", "cursor": "x"}.items():
        assert_problem(api.get("/api/v1/jobs", params={name: value}), 422, name)


def test_paging_spans_connections(backend, tmp_path, serve):
    app = backend.app(connections={"other": f"sqlite:///{tmp_path}/other.db"})
    places = ["other", "default", "default", "default", "default", "other", "other", "default"]
    ids = [app.registry["noop"].bind().enqueue(connection=place).id for place in places]
    assert sorted(walk(serve(app), "/api/v1/jobs")) == sorted(ids)


def test_batches_can_be_listed_retried_and_cancelled(api, app, jobs):
    batch = app.batch([jobs.add.bind(1), jobs.fail.bind("no")], name="Both").enqueue()
    others = [app.batch([]).enqueue().id for _ in range(4)]
    jobs.run()
    path = f"/api/v1/batches/{batch.id}"
    assert walk(api, "/api/v1/batches") == sorted([batch.id, *others], reverse=True)
    assert len(walk(api, "/api/v1/jobs", batch=batch.id)) == 2
    assert api.get(path).json().items() >= {"name": "Both", "failed": 1, "finished": True}.items()
    assert_problem(api.post(f"{path}/cancel"), 409)
    assert api.post(f"{path}/retry").json()["pending"] == 1
    assert api.post(f"{path}/cancel").json()["cancelled"] == 1
    assert_problem(api.get("/api/v1/batches/absent"), 404)


def test_queues_can_be_paused_and_schedules_run(api, app, jobs):
    app.schedule("0 3 * * *", jobs.pay.bind(Decimal(1)), name="nightly")
    [schedule] = api.get("/api/v1/schedules").json()["items"]
    assert "0 3 * * *" in schedule["timetable"]
    assert schedule["next_run"].endswith("T03:00:00Z")
    assert app.get(api.post("/api/v1/schedules/nightly/run").json()["id"]).name == "pay"
    assert_problem(api.post("/api/v1/schedules/absent/run"), 404)

    assert api.post("/api/v1/queues/money/pause").status_code == 202
    [queue] = api.get("/api/v1/queues").json()["items"]
    assert (queue["name"], queue["paused"], queue["counts"]["ready"]) == ("money", True, 1)
    assert queue["wait"] > 0
    assert api.post("/api/v1/queues/money/resume").json()["paused"] is False
    assert_problem(api.post("/api/v1/queues/a,b/pause"), 422)


def test_the_correlation_id_reaches_the_job_and_the_answer(api):
    given = api.submit(headers={"X-Correlation-Id": "trace-7"})
    assert given.headers["x-correlation-id"] == given.json()["correlation_id"] == "trace-7"
    for headers in ({"X-Correlation-Id": "two words"}, None):
        made = api.submit(headers=headers)
        assert made.headers["x-correlation-id"] == made.json()["correlation_id"] != "two words"


def test_an_encrypted_job_is_never_revealed(app, jobs, serve, monkeypatch):
    from cryptography.fernet import Fernet

    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())

    @app.job(name="secret", http=True, encrypt=True, tries=1)
    def secret(word: str, fails: bool) -> str:
        if fails:
            raise ValueError(word)
        return word

    api, word = serve(app), "sesame"
    ids = [
        api.submit("secret", args={"word": word, "fails": f}).json()["id"] for f in (False, True)
    ]
    jobs.run()
    assert_problem(api.get(f"/api/v1/jobs/{ids[0]}/result"), 403, "encrypted")
    paths = ["/api/v1/jobs", "/jobs", "/failed", f"/api/v1/jobs/{ids[1]}/result"]
    for path in paths + [f"/jobs/{each}" for each in ids]:
        answer = api.get(path)
        assert answer.status_code in (200, 409)
        assert word not in answer.text
        assert "gAAAA" not in answer.text


def test_sync_runs_the_job_within_the_request(serve):
    assert serve(App("sync://")).submit().json()["state"] == "succeeded"


def test_a_store_that_is_out_of_use_gives_503(tmp_path, serve):
    (tmp_path / "jobs.db").write_text("This is not a database. " * 100)
    api = serve(App(f"sqlite:///{tmp_path}/jobs.db"))
    assert api.get("/healthz").status_code == 200
    assert str(tmp_path) not in api.get("/readyz").text
    for answer in (api.get("/readyz"), api.submit(), api.get("/api/v1/jobs"), api.get("/")):
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
