"""An ASGI application on a loopback port, and a client that fills in the dashboard's forms."""

import html
import re
import threading
from contextlib import contextmanager

import httpx

from jobkeel.web import server

TOKEN, READ_TOKEN = "full-token", "read-token"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def serving(web, **options):
    with server.listen("127.0.0.1", 0) as listener:
        running = server.server(web, **options)
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield server.address(listener)
        finally:
            running.should_exit = True
            thread.join()


class Client(httpx.Client):
    def __init__(self, address, **options):
        # Loading certificates takes longer than most tests, and nothing here uses TLS.
        super().__init__(base_url=address, timeout=60, verify=False, trust_env=False, **options)

    def submit(self, name="noop", key=None, headers=None, **body):
        keyed = {"Idempotency-Key": key} if key else {}
        return self.post("/api/v1/jobs", json={"name": name, **body}, headers=headers or keyed)

    def upload(self, content, key=None, filename="data.csv", **options):
        keyed = {"Idempotency-Key": key} if key else {}
        files = {"file": (filename, content)}
        return self.post("/api/v1/jobs/csv", files=files, data=options, headers=keyed)

    def csrf(self, page="/queues"):
        return re.search(r'name="csrf" value="(.*?)"', self.get(page).text)[1]

    def targets(self, page, action):
        """What each of a page's buttons for this action would send."""
        pattern = f'/actions/{action}".*?name="target" value="(.*?)"'
        return list(map(html.unescape, re.findall(pattern, self.get(page).text, re.DOTALL)))

    def press(self, action, target="", **fields):
        """Press a button, and return the page that it leads to."""
        form = {"csrf": self.csrf(), "target": target, **fields}
        return self.post(f"/actions/{action}", data=form, follow_redirects=True)
