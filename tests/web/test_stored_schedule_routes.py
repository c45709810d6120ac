import pytest

from tests.support.web import READ_TOKEN, bearer

ROOT = "/api/v1/stored-schedules"


@pytest.mark.backends("sqlite")
def test_a_stored_schedule_is_saved_listed_paused_run_and_deleted(serve, app, jobs):
    api = serve(app)
    body = {"when": "0 3 * * *", "tz": "Asia/Tokyo", "job": {"name": "add", "args": {"a": 1}}}
    for name in ("t/1", "t/2", "u"):
        assert api.put(f"{ROOT}/{name}", json=body).json()["next_run"].endswith("T18:00:00Z")
    for bad in ({"when": "often"}, {"when": 0}, {"tz": "?"}, {"job": {"name": "private"}}):
        assert api.put(f"{ROOT}/bad", json=body | bad).status_code == 422
    assert api.delete(f"{ROOT}/u", headers=bearer(READ_TOKEN)).status_code == 403

    query = {"prefix": "t", "limit": 1}
    first = api.get(ROOT, params=query).json()
    second = api.get(ROOT, params=query | {"cursor": first["next_cursor"]}).json()
    assert [each["name"] for each in first["items"] + second["items"]] == ["t/1", "t/2"]
    assert second["next_cursor"] is None

    assert api.put(f"{ROOT}/t/1/pause", json=body).status_code == 405
    assert api.post(f"{ROOT}/t/1/pause").json()["paused"]
    assert app.get(api.post(f"{ROOT}/t/1/run").json()["id"]).args == {"a": 1}
    assert api.post(f"{ROOT}/t/1/resume").json()["next_run"]
    assert [api.delete(f"{ROOT}/t/1").status_code for _ in range(2)] == [204, 404]


@pytest.mark.backends("sqlite")
def test_saving_a_schedule_shares_the_rate_limit_with_submissions(serve, app):
    api, body = serve(app, rate_limit=2), {"when": 60, "job": {"name": "noop"}}
    assert api.put(f"{ROOT}/a", json=body).headers["ratelimit-remaining"] == "1"
    assert api.submit().headers["ratelimit-remaining"] == "0"
    refused = api.put(f"{ROOT}/b", json=body)
    assert (refused.status_code, int(refused.headers["retry-after"]) > 0) == (429, True)
    assert [each.name for each in app.stored_schedules()] == ["a"]
