"""A fresh store with the workload's jobs, and timed drains of it."""

import os
import statistics
import uuid

from benchmarks import servers, stopwatch, workload
from jobkeel import App

STORES = os.environ.get("BENCH_STORES", "sqlite,postgres,redis").split(",")
LAST = 1  # the stopwatch's slot for the job that ends a drain


class Bench:
    define = staticmethod(workload.define)
    module = "benchmarks.workload"  # where a worker finds the same jobs

    def __init__(self, backend):
        servers.wipe(backend)
        self.backend = backend
        broker = servers.RABBITMQ if backend == "rabbitmq" else ""
        prefix = f"bench_{uuid.uuid4().hex[:6]}"
        os.environ.update(
            JOBKEEL_URL=servers.URLS[backend], JOBKEEL_BROKER=broker, JOBKEEL_PREFIX=prefix
        )
        self.app = self.define(App())
        self.app.job(workload.waiting, name="waiting")
        self.app.migrate()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.app.close()
        servers.wipe(self.backend)

    def calls(self, name, count, *arguments, timed=True):
        job = self.app.registry[name]
        return [job.bind(0, *arguments)] * (count - 1) + [job.bind(LAST * timed, *arguments)]

    def fill(self, name, count, *arguments, timed=True, **options):
        calls = self.calls(name, count, *arguments, timed=timed)
        for start in range(0, count, 1000):
            self.app.enqueue_many(calls[start : start + 1000], **options)

    def command(self, processes=2, app="app", all_queues=False):
        flags = ["--processes", processes, "--quiet"] + ["--queue", "default"] * (not all_queues)
        return servers.module("jobkeel", "-A", f"{self.module}:{app}", "work", *flags)

    def drain(self, *, workers=1, processes=2, gated=None, meanwhile=None, **command):
        """Seconds from the gate's opening until the last job's stamp."""
        stopwatch.reset()
        with stopwatch.running([self.command(processes, **command)] * workers) as tree:
            opened = stopwatch.open_gate(gated or workers * processes)
            while meanwhile and not stopwatch.slots()[LAST]:
                meanwhile(tree)
            ended = stopwatch.wait_for(lambda: stopwatch.slots()[LAST])
            stopwatch.wait_for(self.is_drained, pause=0.1)
        return ended - opened

    def is_drained(self):
        return not self.app.jobs(state=["ready", "running"], queue="default", limit=1)

    def rate(self, count=100_000, rounds=3, **options):
        """The median rate of draining tiny jobs, on top of what the store holds."""
        rates = []
        for _ in range(rounds):
            self.fill("tiny", count)
            rates.append(count / self.drain(**options))
        return statistics.median(rates)
