import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import unavailable
from tests.support.web import TOKEN

pytestmark = pytest.mark.backends("sqlite")
PATIENCE = 60_000


@pytest.fixture
def page():
    """A page that fails the test on any error in its console, such as a refused inline style."""
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", errors.append)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        yield page
    assert errors == []


def fits_the_screen(page):
    return page.evaluate("""() => [...document.querySelectorAll("html, .card")].every(
        (box) => box.scrollWidth <= box.clientWidth)""")


@pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
def test_log_in_upload_watch_and_retry(project, serve, page, width):
    module = project.load("web/apps/flaky")
    message = "<img src=x onerror=alert(1)> " + "long" * 60
    job = module.app.batch([module.flaky.bind(message)], name="Mending").enqueue().jobs()[0]
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(str(serve(module.app).base_url))
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No worker is running")).to_be_visible()

    page.get_by_role("link", name="CSV import").click()
    content = "Tag;Betrag\n01.02.2026;1,5\n03.04.2026;2,25\n".encode("utf-16")
    file = {"name": "Umsätze.csv", "mimeType": "text/csv", "buffer": content}
    page.get_by_label("CSV file").set_input_files(file)
    page.get_by_text("Options").click()
    page.get_by_label("Date order").select_option("dmy")
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ready")
    project.worker(JOBKEEL_LEASE="30")
    expect(page.locator("#statistics")).to_contain_text("Umsätze.csv")
    expect(page.locator("#statistics tr", has_text="Betrag")).to_contain_text("3.75")
    expect(page.locator("#statistics tr", has_text="Tag")).to_contain_text("2026-04-03")
    assert fits_the_screen(page)

    for section in ("Overview", "Jobs", "Batches", "Queues", "Workers", "Schedules", "Failed"):
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(section)
        page.wait_for_load_state()
        assert fits_the_screen(page), section
    page.get_by_role("link", name="ValueError").click()
    expect(page.locator("#error")).to_contain_text(message)
    expect(page.locator("#runs pre")).to_contain_text("raise ValueError(text)")
    assert fits_the_screen(page)
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#progress")).to_contain_text("40%")
    project.release("flaky")
    expect(page.locator("#result")).to_contain_text("mended")
    assert [run.outcome for run in module.app.get(job.id).attempts] == ["failed", "succeeded"]


def test_the_keyboard_live_updates_confirmations_and_the_theme(app, jobs, serve, page):
    first = jobs.add.enqueue(1)
    page.goto(f"{serve(app).base_url}/login?token={TOKEN}&next=/jobs")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("half typ")
    link = page.locator(f"#job-{first.id} a")
    link.focus()
    second = jobs.private.enqueue()
    expect(page.locator("tbody tr").first).to_contain_text(second.id)
    expect(page.get_by_role("searchbox")).to_have_value("half typ")
    expect(link).to_be_focused()
    page.keyboard.press("Enter")

    page.once("dialog", lambda question: question.dismiss())
    page.get_by_role("button", name="Cancel").click()
    assert app.get(first.id).state == "ready"
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("The job was cancelled.")).to_be_visible()

    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
