"""The dashboard in a browser, as an operator meets it in an outage."""

import re
import shutil
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from jobkeel import Concurrency, Rate, current
from jobkeel.model.lanes import ready_lane_of
from jobkeel.model.records import Ending
from jobkeel.policy import gates, leases, lines, rollups
from jobkeel.policy.workers import WorkerRecord
from jobkeel.web import create_app, searching
from tests.support.waiting import unavailable
from tests.support.web import TOKEN, Client, serving

pytestmark = pytest.mark.backends("sqlite")
PHONE = {"viewport": {"width": 375, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def shared():
    """One browser, and one server that passes each request to the present test's dashboard."""
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    expect.set_options(timeout=30_000)

    async def forward(scope, receive, send):
        if scope["type"] == "http":
            await made.web(scope, receive, send)

    with serving(forward) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        made = SimpleNamespace(address=address, browser=browser, web=None)
        yield made


@pytest.fixture
def visit(shared, app, jobs):
    shared.web, errors = create_app(app, token=TOKEN), []

    def open_page(path, **device):
        page = shared.browser.new_page(base_url=shared.address, **device)
        page.on("pageerror", errors.append)
        page.clock.install()
        page.goto(f"/login?token={TOKEN}&next={path}")
        return page

    yield open_page
    for context in shared.browser.contexts:
        context.close()
    assert errors == []


def refresh(page):
    page.evaluate("refresh()")


def double_click(page, button):
    """Its second click lands on the page that the first one led to."""
    page.clock.run_for(1000)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 30)
    button.hover()
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.mouse.down()
    page.mouse.up()
    page.clock.run_for(1000)
    page.clock.resume()
    refresh(page)


def add_worker(app, **fields):
    record = WorkerRecord(id="alive", host="h", pid=1, started=0, **fields)
    app.connection().transact(lambda unit: leases.renew(unit, record, 600))


def claim(app, handle):
    lane = ready_lane_of(app.get(handle.id).record.lane)
    return app.connection().store.claim("dead", {lane: 1}, time.time() + 600)[0]


def test_a_groups_buttons_do_what_they_showed_and_rows_stay_put(app, jobs, visit):
    counts = {402: 4, 404: 3, 503: 2}
    app.enqueue_many([jobs.fail.bind(f"HTTP {s}") for s, n in counts.items() for _ in range(n)])
    jobs.run()
    page, questions = visit("/failed"), []
    rows = page.locator(".failure")
    double_click(page, rows.first.get_by_role("button", name="Retry"))
    assert (app.counts()["ready"], app.counts()["failed"]) == (4, 5)

    rows.first.get_by_role("button", name="Delete").hover()
    jobs.run()
    refresh(page)
    expect(rows.locator(".amount")).to_have_text(["3", "2"])
    expect(page.locator("#pulse")).to_have_text("Rows held")
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    rows.first.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Deleted 3 jobs.")).to_be_visible()
    assert "Delete 3 failed jobs of fail?" in questions[0] and "HTTP 404" in questions[0]
    assert {job.error.message for job in app.jobs()} == {"HTTP 402", "HTTP 503"}


def test_a_pause_is_one_action_and_outlasts_the_pause_of_all(app, jobs, visit):
    jobs.add.enqueue(1)
    page = visit("/queues")
    double_click(page, page.get_by_role("button", name="Pause", exact=True))
    app.pause()
    page.reload()
    expect(page.locator("#queue-default")).to_contain_text("Paused on its own")
    page.get_by_role("button", name="Resume all").click()
    expect(page.locator(".notice")).to_contain_text("paused on their own: default")
    assert (app.paused().paused, app.paused().all_paused) == ({"default"}, False)


def test_run_now_runs_its_own_row_once_and_says_why_not(app, jobs, visit):
    def refuse() -> None:
        raise ValueError("no")

    single = app.job(refuse, name="single", unique=True, tries=1)
    app.schedule(60, jobs.private.bind().with_options(queue="first"))
    app.schedule("30 3 * * *", jobs.private.bind().with_options(queue="second"), tz="Asia/Tokyo")
    app.schedule(60, single.bind())
    single.enqueue()
    jobs.run()
    holder = single.enqueue()
    page = visit("/schedules")
    rows = page.locator("tbody tr")
    expect(rows.nth(1)).to_contain_text("03:30:00 JST")
    double_click(page, rows.nth(1).get_by_role("button"))
    assert [job.queue for job in app.jobs(name="private")] == ["second"]
    rows.nth(2).get_by_role("button").click()
    expect(page.locator(".notice")).to_contain_text(f"Nothing new was enqueued: job {holder.id}")
    page.goto("/failed")
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.locator(".notice")).to_contain_text(f"job {holder.id} now holds its key")


def test_a_form_that_is_sent_twice_enqueues_once(app, jobs, api):
    for interval in (60, 90):
        app.schedule(interval, app.batch([jobs.private.bind()]))
    target = api.targets("/schedules", "run-schedule")[1]
    assert all("Enqueued." in api.press("run-schedule", target).text for _ in range(2))
    assert len(app.jobs()) == 1
    assert api.post(f"/api/v1/schedules/{app.schedules[0].name}/run").status_code == 409


def test_an_import_is_one_job_whose_mean_is_within_its_range(app, jobs, visit):
    page = visit("/csv")
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"n,m\n1234567.89,1\n1234567.89,2\n"}
    page.get_by_label("CSV file").set_input_files(file)
    with page.expect_navigation():
        page.get_by_role("button", name="Import").dblclick()
    jobs.run()
    refresh(page)
    expect(page.locator("[data-label=Mean]")).to_have_text(["1234567.89", "1.5"])
    assert len(app.jobs()) == 1


def test_pages_say_what_holds_a_job_up(app, jobs, visit):
    running, ready = jobs.add.enqueue(4711), jobs.add.enqueue(1, b=2)
    overdue = jobs.pay.bind(1).enqueue(delay=0.001)
    claim(app, running)
    page = visit(f"/jobs/{running.id}")
    expect(page.locator("#reason")).to_contain_text("Its worker, dead, is gone")
    page.goto(f"/jobs/{overdue.id}")
    expect(page.locator("#reason")).to_contain_text(re.compile("overdue.*No worker is", re.DOTALL))
    page.goto("/jobs")
    expect(page.locator(f"#job-{running.id}")).to_contain_text("a=4711")
    expect(page.locator(f"#job-{running.id} .badge")).to_have_text("Worker lost")
    page.goto("/queues")
    expect(page.locator("#idle")).to_be_visible()
    expect(page.locator("#queue-money")).to_contain_text("No worker")
    add_worker(app, names=["add"], parameters={"add": ["a"]})
    refresh(page)
    expect(page.locator("#queue-default")).to_contain_text("Unknown argument")
    page.goto(f"/jobs/{ready.id}")
    expect(page.locator("#reason")).to_contain_text("no worker with it can run it")


def test_a_batch_shows_its_cancelled_and_waiting_members(app, jobs, visit):
    batch = app.batch([app.chain(jobs.add.bind(1), jobs.add.bind(2)), jobs.add.bind(3)]).enqueue()
    app.cancel(app.jobs(limit=1)[0].id)
    page = visit(f"/batches/{batch.id}")
    for tab, arguments in {"Waiting": "a=2", "Cancelled": "a=3"}.items():
        page.get_by_role("link", name=tab).click()
        expect(page.locator(".arguments")).to_have_text(arguments)
    jobs.run()
    refresh(page)
    expect(page.locator("h1 .badge")).to_have_text("1 cancelled")


def test_selected_text_stays_while_the_rest_goes_on(jobs, visit):
    jobs.add.enqueue(1)
    page = visit("/jobs")
    count = page.locator(".tabs span").first
    count.select_text()
    second = jobs.add.enqueue(2)
    page.clock.run_for(2000)
    expect(page.locator(f"#job-{second.id}")).to_be_visible()
    expect(page.locator("#pulse")).to_have_text("Selection held")
    assert page.evaluate("String(getSelection())") == "1"


def test_a_phone_shows_times_failures_gaps_and_waits_at_limits(app, jobs, visit):
    jobs.fail.enqueue("no")
    jobs.run()
    limited = app.job(lambda: None, name="limited", limits=[Rate("door", 1, 60)])
    claimed, rollup = claim(app, limited.enqueue()), rollups.Rollup()
    counts = rollup.run_counts("default", "add")
    counts.endings[Ending.SUCCEEDED] = 1
    counts.wait.observe(1)

    def prepare(unit):
        gate = gates.look(unit, claimed.limits[0])
        lines.park(unit, gate, claimed)
        gates.save(unit, gate)
        unit.edit(claimed).due -= 7200
        rollups.write(unit, "w", 1, {int(unit.now) - age: rollup for age in (0, 5, 60, 65)})

    app.connection().transact(prepare)
    page = visit("/", **PHONE)
    assert page.locator(".line.p50").first.get_attribute("d").count("M") == 2
    expect(page.locator(".axis").first).to_contain_text(re.compile(r"\d\d:\d\d:\d\d UTC"))
    expect(page.get_by_role("link", name="1 failed")).to_be_visible()
    expect(page.locator("#queue-default")).to_contain_text("2 hat a limit")
    page.goto("/jobs")
    page.locator("time").first.tap()
    expect(page.locator("#tip")).to_contain_text(re.compile(r"\d{4}-.* UTC"))


def test_a_search_finds_an_argument_and_says_what_it_left_out(jobs, visit, monkeypatch):
    jobs.add.bind(4711).enqueue(id="wanted")
    jobs.add.bind(1).enqueue(id="other")
    page = visit("/jobs")
    page.get_by_role("searchbox").fill("4711")
    page.keyboard.press("Enter")
    expect(page.locator(".arguments")).to_have_text(["a=4711"])
    with monkeypatch.context() as patch:
        patch.setattr(searching, "page", lambda *_: searching.Page([], "3", 2))
        page.reload()
    expect(page.locator("#unsearched")).to_contain_text("2 encrypted jobs")
    expect(page.locator(".empty h3")).to_have_text("The search is not finished")
    page.get_by_role("link", name="Search further").click()
    expect(page.locator(".arguments")).to_have_text(["a=4711"])


def test_a_limit_names_its_holder_or_opening_and_takes_orders(app, visit):
    def held(limit):
        job = app.job(lambda: None, name=limit.key, limits=[limit])
        holder = claim(app, job.enqueue())
        waiter = claim(app, job.enqueue())

        def prepare(unit):
            gate = gates.look(unit, holder.limits[0])
            if isinstance(limit, Rate):
                gate.count_start(unit.now)
            else:
                gate.hold("dead", 1)
            lines.park(unit, gate, waiter)
            gates.save(unit, gate)

        app.connection().transact(prepare)
        return holder.id, waiter.id

    (holder, waiter), (_, slowed) = held(Concurrency("door", 1)), held(Rate("tap", 1, 3600))
    page = visit(f"/jobs/{waiter}")
    expect(page.locator("#reason")).to_contain_text(f"It is held by door ({holder}).")
    page.goto(f"/jobs/{slowed}")
    expect(page.locator("#reason")).to_contain_text("lets the next job through in")
    page.get_by_role("link", name="Limits", exact=True).click()
    row = page.locator("tbody tr", has_text="door")
    expect(row.locator(".number")).to_have_text(["1 of 1", "1"])
    double_click(page, row.get_by_role("button", name="Pause"))
    expect(row.locator(".badge")).to_have_text("Paused")
    row.get_by_role("spinbutton").fill("5")
    refresh(page)
    double_click(page, row.get_by_role("button", name="Set", exact=True))
    expect(row).to_contain_text("1 of 5")
    row.get_by_role("button", name="Resume").click()
    expect(page.locator(".notice")).to_contain_text("resumed")
    assert [job.id for job in app.jobs(state="ready")] == [waiter]


def test_stored_schedules_are_paged_in_their_own_zones(app, jobs, visit):
    for number in range(51):
        app.save_schedule(f"user {number:02}", "30 3 * * *", jobs.add.bind(number), tz="Asia/Tokyo")
    page = visit("/schedules")
    page.get_by_role("link", name="Stored").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_contain_text(["03:30:00 JST"])
    double_click(page, page.get_by_role("button", name="Run now"))
    assert [job.args for job in app.jobs()] == [{"a": 50}]
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("tbody .badge")).to_have_text("Paused")


def test_a_queue_whose_jobs_only_wait_for_their_time_or_a_signal_is_no_trouble(app, jobs, visit):
    @app.job(name="approval")
    def approval() -> None:
        current().receive("approved", bool)

    approval.enqueue()
    jobs.add.bind(1).enqueue(delay=3600)
    jobs.run()
    assert (app.counts()["waiting"], app.counts()["scheduled"]) == (1, 1)
    page = visit("/queues")
    expect(page.locator("#queue-default")).to_be_visible()
    expect(page.locator("#queue-default .badge")).to_have_count(0)


def test_logging_out_ends_that_login_on_every_server(app, shared, visit):
    page, other = visit("/jobs"), visit("/jobs")
    cookies = {each["name"]: each["value"] for each in page.context.cookies()}
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    shared.web = create_app(app, token=TOKEN)
    with Client(shared.address, cookies=cookies) as copy:
        assert copy.get("/jobs").status_code == 303
    other.reload()
    expect(other.get_by_role("heading", level=1)).to_have_text("Jobs")


def test_a_mount_asks_authorize_about_the_probes_and_the_document(app, shared):
    shared.web = create_app(app, authorize=lambda request: "staff" in request.query_params)
    with Client(shared.address) as client:
        for path in ("/healthz", "/readyz", "/api/v1/openapi.json"):
            assert [client.get(path + end).status_code for end in ("", "?staff")] == [403, 200]
