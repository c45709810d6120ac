"""A fresh store, the network before it, and the processes of one run."""

import os
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from urllib.parse import urlsplit

from benchmarks import servers
from benchmarks.fleet import jobs, runs
from jobkeel import App

LOG = servers.FOLDER / "fleet.log"
PREFIX = "fleet"


def wait_for(condition, seconds=60):
    """Whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(is_true)


def require(condition, what):
    if not wait_for(condition):
        raise TimeoutError(f"Waited in vain for {what}. See {LOG}")


def _accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Rig:
    def __init__(self, backend, settings):
        self.backend, self.settings, self._processes = backend, settings, []
        self.app = self.app_at(servers.URLS[backend])

    def app_at(self, url):
        return jobs.define(App(url, prefix=PREFIX), self.settings)

    def calls(self, name, count=None):
        job = self.app.registry[name]
        return (job.bind(number) for number in range(count or self.settings.jobs))

    def start(self, *arguments, **variables):
        """Start a Python module."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("JOBKEEL_")}
        environment = inherited | self.settings.environment() | variables
        with LOG.open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            process = subprocess.Popen(servers.module(*arguments), env=environment, **options)
        self._processes.append(process)
        return process

    def listening(self, start):
        """Start a server on a free port, and return the port once it is open."""
        with socket.create_server(("127.0.0.1", 0)) as finder:
            port = finder.getsockname()[1]
        start(port)
        require(lambda: _accepts(port), f"port {port}")
        return port

    @cached_property
    def far_url(self):
        url, delay = servers.URLS[self.backend], self.settings.latency_ms / 1000
        if self.backend == "sqlite" or not delay:
            return url
        parts = urlsplit(url)
        server = (parts.hostname, parts.port, delay)
        port = self.listening(lambda port: self.start("benchmarks.fleet.latency", port, *server))
        login, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{login}{at}127.0.0.1:{port}").geturl()

    def jobkeel(self, *arguments, **variables):
        variables |= {"JOBKEEL_URL": self.far_url, "JOBKEEL_PREFIX": PREFIX}
        return self.start("jobkeel", "-A", "benchmarks.fleet.jobs:app", *arguments, **variables)

    def workers(self, *flags):
        flags = ("--quiet", "--processes", 1, "--threads", self.settings.slots, *flags)
        return [self.jobkeel("work", *flags) for _ in range(self.settings.workers)]

    def starts_a_second(self):
        """Once the workers have warmed up."""
        settings = self.settings
        require(runs.count, "the first job")
        began = time.time() + settings.warm_up + settings.workers / 3
        ended = began + settings.seconds
        time.sleep(ended - time.time() + settings.job_ms / 1000 + 0.5)  # a run is noted at its end
        if runs.count() >= settings.jobs:
            raise RuntimeError("The backlog ran out while it was measured. Give a higher jobs=")
        return sum(began <= run.began < ended for run in runs.read()) / settings.seconds

    def kill(self, processes=None):
        chosen = self._processes if processes is None else processes
        for process in reversed(chosen):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        for process in chosen:
            process.wait()


@contextmanager
def fresh(backend, settings):
    servers.wipe(backend)
    runs.clear()
    rig = Rig(backend, settings)
    try:
        with closing(rig.app):
            rig.app.migrate()
            yield rig
    finally:
        rig.kill()
        servers.wipe(backend)
