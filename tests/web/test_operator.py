"""Search, limits, stored schedules and long lists, without a browser."""

import pytest

from jobkeel.client import quotas
from tests.support.web import READ_TOKEN, bearer
from tests.web.test_pages import STORES, listed, text_of

pytestmark = pytest.mark.backends("sqlite")


@pytest.mark.backends(*STORES)
def test_the_search_finds_an_argument_and_an_error(api, jobs):
    jobs.add.bind(4711).enqueue(id="wanted")
    jobs.add.bind(4712).enqueue(id="other")
    jobs.fail.bind("No Such Order").enqueue(id="failed")
    jobs.run()
    assert listed(api.get("/jobs?q=4711")) == ["wanted"]
    assert listed(api.get("/jobs?q=Fail: no such")) == ["failed"]


def test_the_api_changes_and_pauses_a_limit(api, app, monkeypatch):
    path = "/api/v1/limits/hook/7"
    assert api.post(f"{path}/count", json={"count": 5}).json()["items"][0]["limit"] == 5
    [paused] = api.post(f"{path}/pause", json={"duration": 600}).json()["items"]
    assert (paused["key"], paused["paused"]) == ("hook/7", True) and paused["paused_until"]
    assert api.post("/api/v1/limits/other/pause").json()["items"][0]["paused_until"] is None
    assert api.get("/api/v1/limits?key=hook/7").json() == {"items": [paused], "complete": True}
    assert api.get("/api/v1/limits?limit=1").json() == {"items": [paused], "complete": False}
    assert api.get("/api/v1/limits").json()["complete"]
    monkeypatch.setattr(quotas, "CHUNK", 1)
    monkeypatch.setattr(quotas, "MOST_READ", 1)
    assert not api.get("/api/v1/limits").json()["complete"]
    for body in ({}, {"count": -1}, {"count": "5"}, {"count": True}):
        assert api.post(f"{path}/count", json=body).status_code == 422
    assert api.post(f"{path}/resume", headers=bearer(READ_TOKEN)).status_code == 403
    api.post(f"{path}/resume")
    assert api.post(f"{path}/count", json={"count": None}).json()["items"] == []


def test_a_timed_pause_shows_its_end_unless_another_outlasts_it(api, app, jobs):
    job = jobs.add.enqueue(1)
    pause = api.post("/api/v1/pauses", json={"queue": "default", "duration": 3000}).json()
    assert pause["until"] and api.get("/api/v1/pauses").json() == {"items": [pause]}
    assert "Resumes in" in text_of(api.get("/queues"))
    assert "is paused for another" in text_of(api.get(f"/jobs/{job.id}"))
    app.pause()
    assert "Resumes in" not in text_of(api.get("/queues"))


def test_lists_of_queues_are_bounded(api, app, jobs):
    jobs.add.bind(1).enqueue(queue="z-oldest")
    app.enqueue_many([jobs.add.bind(1).with_options(queue=f"q{n:02}") for n in range(59)])
    overview = api.get("/").text
    assert overview.count('<tr id="queue-') == 50
    assert "queue-z-oldest" in overview and "All 60 queues" in overview
    paths = ("/queues", "/queues?cursor=q49", "/queues?q=old")
    assert [api.get(path).text.count('<tr id="queue-') for path in paths] == [50, 10, 1]
    assert "cursor=q49" in api.get("/queues").text
