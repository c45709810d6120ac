"""Each shape takes a store's kind and the sizes, and gives its figure and whether that is good."""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import servers
from benchmarks.fleet import runs
from benchmarks.fleet.rig import LOG, fresh, require, wait_for
from jobkeel import JobkeelError

MOST_MEGABYTES = 250


def _share_of_limit(rig):
    settings = rig.settings
    share = rig.starts_a_second() * settings.job_ms / 1000 / settings.limit
    most = runs.most_at_once()
    is_kept = most <= settings.limit
    return f"{share:.0%}" if is_kept else f"{share:.0%}, {most} at once", share >= 0.7 and is_kept


def limit(backend, settings):
    with fresh(backend, settings) as rig:
        rig.app.enqueue_many(rig.calls("limited"))
        rig.workers()
        return _share_of_limit(rig)


def peer_limit(settings):
    """A worker of PgQueuer has no slots: it runs as many jobs as the limit lets it."""
    with fresh("postgres", settings) as rig:
        if rig.start("benchmarks.fleet.peer", servers.POSTGRES, "fill").wait():
            raise RuntimeError(f"PgQueuer could not enqueue. See {LOG}")
        for _ in range(settings.workers):
            rig.start("benchmarks.fleet.peer", rig.far_url)
        return _share_of_limit(rig)[0]


def rate(backend, settings):
    with fresh(backend, settings) as rig:
        rig.app.enqueue_many(rig.calls("rated"))
        rig.workers()
        share = rig.starts_a_second() / settings.rate
    return f"{share:.0%}", 0.9 <= share <= 1.02


def batch(backend, settings):
    with fresh(backend, settings) as rig:
        rig.app.batch(rig.calls("plain")).enqueue()
        workers = rig.workers()
        rig.starts_a_second()
        killed = time.time()
        rig.kill(workers)
        held = {job.args["number"] for job in rig.app.jobs(state="running", limit=None)}
    ages = [killed - run.ended for run in runs.read() if run.value in held]
    oldest = max([0, *ages])
    return f"{oldest:.2f} s ({len(ages):,} jobs)", oldest <= 1


def enqueue(backend, settings):
    def produce(job, until):
        stored = failed = 0
        while time.monotonic() < until:
            try:
                job.enqueue(0)
                stored += 1
            except JobkeelError:
                failed += 1
        return stored, failed

    def together(job):
        arguments = [(job, time.monotonic() + settings.seconds)] * settings.threads
        with ThreadPoolExecutor(settings.threads) as pool:
            results = list(pool.map(lambda each: produce(*each), arguments))
        return map(sum, zip(*results, strict=True))

    with fresh(backend, settings) as rig, closing(rig.app_at(rig.far_url)) as far:
        (plain, errors), (rated, more) = (together(far.registry[n]) for n in ("plain", "rated"))
    share, errors = rated / plain, errors + more
    return f"{share:.2f}x, {errors} errors", share >= 0.45 and not errors


def _spread(rig):
    calls, count = enumerate(rig.calls("plain")), rig.settings.queues
    rig.app.enqueue_many(call.with_options(queue=f"tenant{n % count}") for n, call in calls)


def queues(backend, settings):
    def throughput(count):
        with fresh(backend, replace(settings, queues=count)) as rig:
            _spread(rig)
            rig.workers()
            return rig.starts_a_second()

    share = throughput(settings.queues) / throughput(1)
    return f"{share:.2f}x", share >= 0.8


def names(backend, settings):
    def throughput(count):
        """From the worker's launch. Its code has all the names, however many are in use."""
        with fresh(backend, settings) as rig:
            jobs = [rig.app.registry[f"instant{number}"] for number in range(count)]
            rig.app.enqueue_many(jobs[n % count].bind(n) for n in range(settings.jobs))
            rig.workers()
            began = time.monotonic()
            wait_for(lambda: runs.count() >= settings.jobs, 30)
            return runs.count() / (time.monotonic() - began)

    share = throughput(settings.names) / throughput(1)
    return f"{share:.2f}x", share >= 0.33


def schedules(backend, settings):
    with fresh(backend, settings) as rig:
        instant, sent = rig.app.registry["instant"], max(1, round(settings.seconds * 2))
        rig.workers()
        instant.enqueue(0)
        require(runs.count, "the first job")
        for _ in range(sent):
            instant.bind(time.time() + 0.2).enqueue(delay=0.2)
            time.sleep(0.5)
        if not wait_for(lambda: runs.count() > sent, 20):
            return f"{sent + 1 - runs.count()} of {sent} never ran", False
    late = max(run.began - run.value for run in runs.read()[1:])
    return f"{late:.2f} s", late <= 1


def _enqueue_large(rig, **options):
    text = os.urandom(rig.settings.kb * 500).hex()
    call = rig.app.registry["carry"].bind(text).with_options(**options)
    for done in range(0, rig.settings.large, 10):
        rig.app.enqueue_many([call] * min(10, rig.settings.large - done))


def _peak_memory(workers, expected):
    """The supervisors' highest resident size, as Linux kept it, once so many jobs have run."""
    if not wait_for(lambda: runs.count() >= expected):
        return f"only {runs.count():,} of {expected:,} ran", False
    lines = [Path(f"/proc/{worker.pid}/status").read_text().splitlines() for worker in workers]
    peak = max(int(line.split()[1]) for each in lines for line in each if "VmHWM" in line) / 1024
    return f"{peak:.0f} MB", peak <= MOST_MEGABYTES


def large_due(backend, settings):
    with fresh(backend, settings) as rig:
        _enqueue_large(rig, queue="unserved", delay=1)
        rig.app.registry["instant"].bind(0).enqueue(delay=1.1)  # it falls due after them all
        time.sleep(1.2)
        return _peak_memory(rig.workers("--queue", "default"), 1)


def large_after_small(backend, settings):
    with fresh(backend, settings) as rig:
        rig.app.enqueue_many([rig.app.registry["carry"].bind("")] * settings.jobs)
        _enqueue_large(rig)
        return _peak_memory(rig.workers(), settings.jobs + settings.large)


def pages(backend, settings):
    token = secrets.token_hex(16)

    def fetch(path):
        began = time.monotonic()
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as client:
            client.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = client.getresponse()
            body = response.read().decode()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}. See {LOG}")
        return time.monotonic() - began, body

    with fresh(backend, settings) as rig:
        _spread(rig)
        port = rig.listening(lambda port: rig.jobkeel("serve", "--port", port, JOBKEEL_TOKEN=token))
        (metrics, text), (overview, _) = fetch("/metrics"), fetch("/")
    if "jobkeel_jobs{" not in text:
        return "the metrics were not read", False
    return f"{metrics:.2f} s, {overview:.2f} s", max(metrics, overview) <= 1
