import html
import re
import threading
from decimal import Decimal

import pytest

from jobkeel import App, Concurrency, JobFailed, current
from jobkeel.model.records import State
from jobkeel.policy import leases
from jobkeel.policy.workers import WorkerRecord
from jobkeel.web import count_cache
from jobkeel.web.dashboard.job_lists import QUEUES_TO_CHOOSE
from tests.support.backends import STORES
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
MARKUP = """<i>x</i>"'{{ 7 }}"""


def text_of(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def listed(response):
    return re.findall(r'<tr id="job-(.*?)"', response.text)


def test_empty_pages_say_what_to_do(api):
    for path, advice in {
        "/": "jobkeel work",
        "/jobs": "jobkeel enqueue",
        "/jobs?q=absent": "No job matches",
        "/failed": "No failed jobs",
        "/batches": "app.batch(",
        "/queues": "jobkeel enqueue",
        "/workers": "jobkeel work",
        "/schedules": "app.schedule(",
    }.items():
        assert advice in text_of(api.get(path))


@pytest.mark.backends(*STORES)
def test_every_link_leads_to_a_page_where_users_text_is_text(api, app, jobs):
    @app.job(name=MARKUP, queue=MARKUP, tags=[MARKUP], tries=1)
    def marked(text: str, fails: bool) -> str:
        if fails:
            raise ValueError(text)
        return text

    marked.bind(MARKUP, False).enqueue(id=MARKUP)
    app.batch([app.chain(marked.bind(MARKUP, True), jobs.add.bind(1))], name=MARKUP).enqueue()
    app.schedule(60, jobs.add.bind(1), name=MARKUP)
    api.upload(b"<i>x</i>,b\n1,\n", filename="<i>")
    jobs.run()
    seen, unseen = set(), {"/"}
    while unseen:
        seen.add(path := unseen.pop())
        page = api.get(path)
        assert page.status_code == 200, path
        if path.startswith(("/api", "/static")):
            continue
        assert "<i>" not in page.text, path
        links = map(html.unescape, re.findall(r'href="(/.*?)"', page.text))
        unseen |= {link for link in links if "&" not in link} - seen
    assert MARKUP in text_of(api.get("/failed"))
    assert len([path for path in seen if path.startswith("/jobs/")]) == 4


def test_the_search_finds_by_part_of_a_name_by_tag_and_by_id(api, jobs):
    added = jobs.add.bind(1).enqueue(id="order-77", tags=["vip"]).id
    paid = jobs.pay.enqueue(Decimal(1)).id
    for query, expected in {
        "q=PA": [paid],
        "q=vip": [added],
        "q=order-": [added],
        f"q={paid[:12]}": [paid],
        "q=a&queue=money": [paid],
        "q=a&state=failed": [],
        "q=%00": [],
    }.items():
        assert listed(api.get(f"/jobs?{query}")) == expected, query


def test_a_search_that_matches_many_names_finds_old_and_new_jobs(api, app):
    kinds = [app.job(lambda: None, name=f"export{number}") for number in range(6)]
    other = app.job(lambda: None, name="other")
    old = kinds[0].enqueue().id
    app.enqueue_many([other.bind()] * 600)
    assert listed(api.get("/jobs?q=export")) == [old]
    new = [handle.id for handle in app.enqueue_many([kind.bind() for kind in kinds] * 20)]
    found = listed(api.get("/jobs?q=export"))
    assert len(found) > 10
    assert found == new[::-1][: len(found)]


def test_older_jobs_are_a_link_away(api, app, jobs):
    ids = [handle.id for handle in app.enqueue_many(map(jobs.add.bind, range(60)))]
    first = api.get("/jobs?q=add")
    second = api.get(html.unescape(re.search(r'href="([^"]*)" rel="next"', first.text)[1]))
    assert listed(first) + listed(second) == ids[::-1]


def test_a_jobs_page_says_why_it_waits(api, app, jobs):
    def reason(handle):
        return text_of(api.get(f"/jobs/{handle.id}"))

    def worker(**fields):
        record = WorkerRecord(id="w", host="h", pid=1, started=0, **fields)
        app.connection().transact(lambda unit: leases.renew(unit, record, 600))

    job = jobs.add.enqueue(1)
    assert "No worker is running" in reason(job)
    worker(queues=["money"])
    assert "serves the queue 'default'" in reason(job)
    worker(names=["pay"])
    assert "No running worker knows 'add'" in reason(job)
    app.pause("default")
    assert "is paused" in reason(job)
    assert "is due in 10 min" in reason(jobs.add.bind(1).enqueue(delay=600))
    step = app.chain(jobs.add.bind(1), jobs.add.bind(2)).enqueue().jobs()[1]
    assert "an earlier step" in reason(step)
    limited = app.job(lambda: None, name="limited", limits=[Concurrency("door", 1)])
    assert "concurrency limit 'door'" in reason([limited.enqueue() for _ in range(2)][1])


def test_a_chain_shows_in_running_order(api, app, jobs):
    @app.job(name="first")
    def first() -> None:
        current().chain.prepend(jobs.fail.bind("no"))

    chain = app.chain(first.bind(), jobs.add.bind(1)).enqueue()
    jobs.run()
    page = text_of(api.get(f"/jobs/{chain.jobs()[0].id}"))
    assert "Chain first Succeeded fail Failed add Skipped" in page


def test_a_groups_retry_runs_its_jobs_on_the_sync_store(serve):
    app, divisors = App("sync://"), [1, 0]
    job = app.job(lambda: 1 / divisors.pop(), name="divide", tries=1)
    with pytest.raises(JobFailed):
        job.bind().enqueue(id="one")
    api = serve(app)
    api.press("retry-failed", api.targets("/failed", "retry-failed")[1])
    assert app.get("one").state == "succeeded"


def test_a_schedule_that_fails_on_the_sync_store_is_no_server_error(serve):
    app = App("sync://")
    app.schedule(60, app.job(lambda: 1 / 0, name="divide", tries=1).bind())
    api = serve(app)
    assert "Enqueued" in text_of(api.press("run-schedule", "id divide"))
    assert app.get(api.post("/api/v1/schedules/divide/run").json()["id"]).state == "failed"


def test_spawn_mode_is_not_told_to_start_a_worker(serve, app):
    app.spawn = True
    api = serve(app)
    for path in ("/", "/workers"):
        assert "jobkeel work" not in text_of(api.get(path))


def test_buttons_act_and_say_so_once(operator, app, jobs):
    app.schedule(60, jobs.add.bind(1), name="often")
    batch = app.batch([jobs.fail.bind("no"), jobs.add.bind(1)]).enqueue()
    jobs.run()
    failed = app.jobs(state="failed")[0].id
    for action, target, state in [
        ("retry-failed", operator.targets(f"/batches/{batch.id}", "retry-failed")[0], "ready"),
        ("cancel", failed, "cancelled"),
        ("retry", failed, "ready"),
        ("cancel-batch", batch.id, "cancelled"),
    ]:
        assert 'class="notice"' in operator.press(action, target).text
        assert app.get(failed).state == state
    assert "cannot be cancelled" in operator.press("cancel", failed).text
    assert 'class="notice"' not in operator.get("/").text
    operator.press("delete", failed)
    jobs.fail.enqueue("again")
    for action in ("retry-failed", "delete-failed"):
        jobs.run()
        assert "1 job" in text_of(operator.press(action, operator.targets("/failed", action)[0]))
    operator.press("run-schedule", "id often")
    assert [job.state for job in app.jobs()] == ["ready", "succeeded"]
    operator.press("pause", "default")
    assert app.paused().paused == {"default"}
    operator.press("resume", "default")
    assert not app.paused().paused


def test_slow_counts_are_served_from_the_last_look(app, monkeypatch):
    monkeypatch.setattr(count_cache, "QUICK", 1e-9)
    backlog, may_answer = iter(range(50_000, 60_000)), threading.Event()

    def count():
        may_answer.wait(60)
        return {"default": {State.READY: next(backlog)}}

    monkeypatch.setattr(app, "queues", count)
    counter = count_cache.CountCache(app)
    may_answer.set()
    first = counter.counts()
    may_answer.clear()
    assert counter.counts() == first
    may_answer.set()
    wait_until(lambda: counter.counts() != first)


@pytest.mark.backends("sqlite")
def test_with_very_many_queues_the_jobs_page_takes_a_typed_name(app, serve):
    api, noop = serve(app), app.call("noop")
    app.enqueue_many(noop.with_options(queue=f"q{n}") for n in range(QUEUES_TO_CHOOSE))
    assert api.get("/jobs").text.count("<option") == QUEUES_TO_CHOOSE + 1
    handle = noop.enqueue(queue="one-more")
    page = api.get("/jobs", params={"queue": "one-more"}).text
    assert "<option" not in page
    assert '<input name="queue" value="one-more"' in page
    assert handle.id in page
