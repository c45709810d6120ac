"""The timeline on a job's page, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.web import TOKEN
from tests.web.conftest import serve  # noqa: F401
from tests.web.test_browser import fits_the_screen, page  # noqa: F401


@pytest.mark.backends("sqlite")
def test_follow_a_child_send_a_signal_and_retry_from_a_step(project, serve, page):  # noqa: F811
    jobs = project.load("steps/apps/approvals")
    with jobs.app.fake() as queue:
        handle = jobs.quote.enqueue("<b>tea</b>" + "long" * 60, 50)
        queue.advance()
        page.goto(f"{serve(jobs.app).base_url}/login?token={TOKEN}&next=/jobs/{handle.id}")
        steps = page.locator("#timeline li")
        expect(steps).to_have_count(50)
        page.get_by_role("link", name="Earlier").click()
        expect(steps).to_have_count(3)
        expect(steps.first).to_contain_text("<b>tea</b>")
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert fits_the_screen(page)
        page.get_by_role("link", name=jobs.echo.name).click()
        page.locator("#facts").get_by_role("link", name=handle.id).click()

        def send(value, notice):
            page.get_by_label("Value, as JSON").fill(value)
            page.get_by_role("button", name="Send").click()
            expect(page.get_by_text(notice)).to_be_visible()
            queue.advance()

        send("cheap", "needs JSON")
        send("-1", "The signal was sent")
        page.reload()
        assert fits_the_screen(page)
        page.on("dialog", lambda dialog: dialog.accept())
        steps.last.get_by_role("button", name="Retry from here").click()
        expect(page.get_by_text("will run again")).to_be_visible()
        queue.advance()
        page.reload()
        send("2", "The signal was sent")
        assert handle.result().endswith(": 2")
