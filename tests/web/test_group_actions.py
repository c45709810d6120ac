"""A button for failed jobs touches the jobs that its page counted, on every store."""

import re

import pytest

from jobkeel.model.records import ErrorRecord, State
from jobkeel.policy import lifecycle, rollups
from jobkeel.web.dashboard import failures
from tests.support.backends import STORES


def fail(app, job, messages, earlier=0):
    """Store failures without running a job for each."""
    ids = [handle.id for handle in app.enqueue_many([job.bind("")] * len(messages))]

    def decide(unit):
        stored = unit.jobs(ids)
        for id, message in zip(ids, messages, strict=True):
            lifecycle.finish(unit, unit.edit(stored[id]), State.FAILED, ErrorRecord("E", message))
            unit.after[id].finished -= earlier

    app.connection().transact(decide)
    return ids


def amounts(page):
    return re.findall(r'class="amount">([\d,]+)', page.text)


@pytest.mark.backends(*STORES)
def test_groups_are_counted_whole_and_acted_on_as_shown(api, app, jobs, monkeypatch):
    monkeypatch.setattr(failures, "CHUNK", 7)
    fail(app, jobs.fail, ["HTTP 402"] * 9)
    fail(app, jobs.fail, [f"HTTP 404 for order {n}" for n in range(20)], earlier=3600)
    fail(app, jobs.fail, [f"HTTP 404 for order {n}" for n in range(5)] + ["HTTP 503"] * 5)
    page = api.get("/failed")
    assert amounts(page) == ["25", "9", "5"]
    assert page.text.count('class="tag">Several messages') == 1
    everything, largest, second, _ = api.targets("/failed", "delete-failed")
    later = fail(app, jobs.fail, ["HTTP 404 for order 2"])
    assert "Deleted 25 jobs." in api.press("delete-failed", largest).text
    assert "25 jobs had already been" in api.press("delete-failed", largest).text
    assert "9 jobs will run again." in api.press("retry-failed", second).text
    assert "Deleted 5 jobs." in api.press("delete-failed", everything).text
    assert [job.id for job in app.jobs(state="failed")] == later
    assert amounts(api.get("/failed")) == ["1"]


@pytest.mark.backends("sqlite")
def test_every_error_is_listed_and_no_more_jobs_go_than_were_counted(api, app, jobs):
    fail(app, jobs.fail, ["common"] * 2100 + [f"HTTP {400 + n}" for n in range(30)], earlier=30)
    first, rest = api.get("/failed"), api.get("/failed?start=25")
    assert amounts(first) + amounts(rest) == ["2,100"] + ["1"] * 30
    assert "Delete 2,130 failed jobs?" in first.text and "/failed?start=25" in first.text
    target = api.targets("/failed", "delete-failed")[1]
    stored_late = fail(app, jobs.fail, ["common"], earlier=20)
    assert "Deleted 2,100 jobs." in api.press("delete-failed", target).text
    assert app.get(stored_late[0]).state == "failed"
    assert api.press("delete-failed", "anything").status_code == 422


@pytest.mark.backends(*STORES)
def test_a_long_wait_is_charted_at_its_length(api, app):
    rollup = rollups.Rollup()
    rollup.run_counts("default", "add").wait.observe(72 * 3600)
    app.connection().transact(lambda unit: rollups.write(unit, "w", 1, {int(unit.now): rollup}))
    for period in rollups.PERIODS:
        assert "UTC: p50 72 h, p95 72 h" in api.get(f"/?period={period}").text
