import json
import shutil
import socket
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from jobkeel import App
from tests.support.backends import Backend
from tests.support.project import Project
from tests.support.servers import free_port
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example(Project):
    """A copy of an example, with no settings but its own."""

    def __init__(self, folder):
        super().__init__(folder, Backend("sqlite", ""))
        self.environment, self.port = {}, free_port()

    def copy(self, name):
        if (EXAMPLES / name).is_file():
            shutil.copy(EXAMPLES / name, self.folder)
        else:
            leftovers = shutil.ignore_patterns("*.db", ".jobkeel")
            shutil.copytree(EXAMPLES / name, self.folder, ignore=leftovers, dirs_exist_ok=True)

    def serve(self, *command):
        server = self.start(*command)

        def is_up():
            assert server.poll() is None, server.output
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(is_up, 60)

    def http(self, path, form=None, body=None, request_id="from-the-test"):
        headers, data = {"X-Request-ID": request_id}, None
        if form is not None:
            data = urlencode(form).encode()
        elif body is not None:
            data, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        request = Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            assert response.headers["X-Request-ID"] == request_id
            return json.load(response)

    def stored(self):
        return App(f"sqlite:///{self.folder}/.jobkeel/jobs.db")


@pytest.fixture
def example(tmp_path):
    made = Example(tmp_path)
    yield made
    made.close()
