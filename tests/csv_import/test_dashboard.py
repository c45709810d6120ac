"""The import's pages, in a browser that reaches the server through a TLS proxy."""

import asyncio
import re
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import fsspec
import pytest
from playwright.sync_api import expect, sync_playwright

from jobkeel.runtime.inline import drain
from jobkeel.web import create_app
from tests.support.waiting import unavailable
from tests.support.web import TOKEN, Client, serving

pytestmark = pytest.mark.backends("sqlite")
AMBIGUOUS = "Tag;Betrag\n01.02.2026;1234567,89\n03.04.2026;1234567,89\n".encode("utf-16")


@contextmanager
def tls_proxy(target, folder):
    """It takes one request for each connection, and passes it on in plain HTTP."""
    openssl = shutil.which("openssl") or unavailable("openssl is not on PATH")
    command = "req -x509 -nodes -newkey rsa:2048 -subj /CN=proxy -keyout key -out certificate"
    subprocess.run([openssl, *command.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate", folder / "key")
    added = b"X-Forwarded-Proto: https\r\nX-Forwarded-For: 192.0.2.7\r\nConnection: close\r\n\r\n"

    writers = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def forward(reader, writer):
        writers.append(writer)
        try:
            head = re.sub(rb"(?im)^connection:.*\n", b"", await reader.readuntil(b"\r\n\r\n"))
        except (asyncio.IncompleteReadError, OSError):  # a browser opens spare connections
            return
        answer, request = await asyncio.open_connection("127.0.0.1", urlsplit(target).port)
        writers.append(request)
        request.write(head[:-2] + added)
        await asyncio.gather(copy(reader, request), copy(answer, writer), return_exceptions=True)

    async def close_all():
        """A connection that was reset, or is still open, must be closed while the loop runs."""
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*(each.wait_closed() for each in writers), return_exceptions=True)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server = runner.run(asyncio.start_server(forward, "127.0.0.1", 0, ssl=context))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
            runner.run(close_all())


def run_jobs(app):
    with ThreadPoolExecutor(1) as pool:  # Playwright's event loop has this thread
        pool.submit(drain, app, app.connection()).result()


def fits_the_screen(page):
    return page.evaluate("""() => [...document.querySelectorAll("html, .card")].every(
        (box) => box.scrollWidth <= box.clientWidth)""")


def test_a_failed_import_is_read_again_with_other_options(app, tmp_path):
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    place = f"memory://{tmp_path.name}"
    web = create_app(app, token=TOKEN, uploads=place)
    expect.set_options(timeout=15_000)
    with (
        serving(web, trusted_proxies=["127.0.0.1"]) as plain,
        tls_proxy(plain, tmp_path) as address,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(ignore_https_errors=True, viewport={"width": 375, "height": 800})
        page.goto(f"{address}/login?token={TOKEN}&next=/csv")
        assert all(cookie["secure"] for cookie in page.context.cookies())
        file = {"name": "Umsätze.csv", "mimeType": "text/csv", "buffer": AMBIGUOUS}
        page.get_by_label("CSV file").set_input_files(file)
        page.locator("summary").click()
        page.get_by_label("Delimiter", exact=False).last.select_option(";")
        page.get_by_role("button", name="Import").dblclick()
        expect(page.locator("#reason")).to_be_visible()
        [first] = app.jobs()
        run_jobs(app)
        expect(page.locator("#error")).to_contain_text("Set date_order")
        expect(page.locator("main")).not_to_contain_text("Traceback")
        expect(page.get_by_label("Delimiter")).to_have_value(";")
        assert fits_the_screen(page)

        page.get_by_label("Date order").select_option("dmy")
        page.get_by_label("Encoding").fill("no-such")
        page.get_by_role("button", name="Read again").click()
        expect(page.locator("#refusal")).to_contain_text("encoding must be")
        page.get_by_label("Encoding").fill("")
        page.get_by_role("button", name="Read again").click()
        expect(page.locator("#reason")).to_be_visible()
        app.forget(first.id)
        run_jobs(app)
        page.reload()
        expect(page.locator("#statistics tr", has_text="Tag")).to_contain_text("2026-04-03")
        expect(page.locator("[data-label=Mean]")).to_have_text("1234567.89")
        expect(page.locator("#read-as")).to_contain_text("utf-16, split at each semicolon")
        assert fits_the_screen(page)

        page.get_by_label("Date order").select_option("mdy")
        page.get_by_role("button", name="Read again").click()
        expect(page.locator("#reason")).to_be_visible()
        run_jobs(app)
        page.get_by_role("link", name="All imports").click()
        expect(page.locator("#earlier tbody a")).to_have_text(["Umsätze.csv"] * 2)
        assert fits_the_screen(page)
        page.locator("#earlier tbody a").first.click()
        expect(page.locator("#statistics tr", has_text="Tag")).to_contain_text("2026-03-04")
    assert len(fsspec.filesystem("memory").find(place)) == 2


@pytest.fixture
def operator(app):
    with serving(create_app(app, token=TOKEN)) as address, Client(address) as client:
        client.get("/login", params={"token": TOKEN})
        yield client


def hidden_fields(page):
    return dict(re.findall(r'name="(csrf|once)" value="(.*?)"', page.text))


def test_a_form_that_is_sent_twice_makes_one_job(app, operator):
    def send(form, content=b"a\n1\n"):
        return operator.post("/csv", data=form, files={"file": ("a.csv", content)})

    form = hidden_fields(operator.get("/csv"))
    with ThreadPoolExecutor(2) as pool:
        places = {answer.headers["location"] for answer in pool.map(send, [form] * 2)}
    assert len(places) == len(app.jobs()) == 1
    send(form, b"a\n2\n")
    send(hidden_fields(operator.get("/csv")))
    assert len(app.jobs()) == 3


def test_a_file_that_a_program_named_is_read_again(app, operator, tmp_path):
    (path := tmp_path / "own.csv").write_bytes(AMBIGUOUS)
    place = f"/csv/{app.registry['csv-import'].enqueue(str(path)).id}"
    run_jobs(app)
    form = hidden_fields(operator.get(place)) | {"date_order": "dmy"}
    assert operator.post(place, data=form | {"source": "other.csv"}).status_code == 422
    again = operator.post(place, data=form).headers["location"]
    run_jobs(app)
    assert "2026-04-03" in operator.get(again).text
