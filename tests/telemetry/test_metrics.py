import socket
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest

from jobkeel import App
from jobkeel.telemetry import metrics
from tests.support.proxy import Proxy
from tests.support.scraping import Scrape
from tests.support.servers import free_port, program
from tests.support.waiting import wait_until


def scrape(app):
    return Scrape(metrics.render(app)[0].decode())


def test_gauges_show_what_is_stored(app):
    noop = app.registry["noop"].bind()
    app.enqueue_many([noop, noop], queue="mail")
    noop.enqueue(delay=3600)
    app.cancel(noop.enqueue().id)
    app.pause("mail")
    first = scrape(app)
    assert first("jobkeel_store_up", connection="default") == 1
    assert first("jobkeel_jobs", queue="mail", state="ready") == 2
    assert first("jobkeel_jobs", queue="mail", state="failed") == 0
    assert first("jobkeel_jobs", queue="default", state="scheduled") == 1
    assert first("jobkeel_jobs", queue="default", state="cancelled") == 1
    assert first("jobkeel_queue_paused", queue="mail") == first("jobkeel_queue_paused") == 1
    assert first("jobkeel_workers") == first("jobkeel_queue_workers") == 0
    age = "jobkeel_oldest_ready_job_age_seconds"
    assert first(age, queue="default") == 0
    assert 0 < first(age, queue="mail") < scrape(app)(age, queue="mail") < 180


def test_the_oldest_age_shows_a_job_that_higher_priorities_overtake(app):
    noop, clock = app.registry["noop"].bind(), app.connection().clock
    noop.enqueue(priority=-1)
    passed_over = clock.now()
    app.enqueue_many([noop.with_options(priority=number) for number in (0, 5, 5)])
    app.connection().clock = SimpleNamespace(now=lambda: passed_over + 600)
    assert scrape(app)("jobkeel_oldest_ready_job_age_seconds", queue="default") > 600


@pytest.mark.backends("sqlite")
def test_a_worker_counts_outcomes_retries_rescues_and_dead_letters(project):
    jobs, port = project.load("telemetry/apps/measured"), free_port()
    before = scrape(jobs.app)
    assert before("jobkeel_dead_letters_total", name=jobs.broken.name) == 0
    for job in (jobs.fine, jobs.fine, jobs.broken, jobs.crashes_once):
        job.enqueue()
    project.worker("--metrics-port", port)
    wait_until(lambda: Scrape.of(port)("jobkeel_runs_total") == 7)
    served, stored = Scrape.of(port), scrape(jobs.app)
    for seen, prefix in ((served, "jobkeel_worker"), (served, "jobkeel"), (stored, "jobkeel")):
        assert seen(f"{prefix}_runs_total", outcome="succeeded") == 3
        assert seen(f"{prefix}_runs_total", outcome="failed", name=jobs.broken.name) == 3
        assert seen(f"{prefix}_retries_total") == 2
        assert seen(f"{prefix}_dead_letters_total") == 1
        assert seen(f"{prefix}_rescues_total", name=jobs.crashes_once.name) == 1
        assert seen(f"{prefix}_wait_seconds_count", queue="mail") == 2
        assert seen(f"{prefix}_run_seconds_bucket", queue="mail", le="0.025") == 0
        assert seen(f"{prefix}_run_seconds_bucket", queue="mail", le="100.0") == 2
        assert seen(f"{prefix}_run_seconds_sum", queue="mail") >= 0.06
    assert stored("jobkeel_worker_runs_total") is None

    jobs.held.enqueue()
    wait_until(lambda: Scrape.of(port)("jobkeel_slots", state="busy") == 1)
    busy = Scrape.of(port)
    assert busy("jobkeel_worker_slots", state="busy") == busy("jobkeel_worker_slots") == 1
    assert busy("jobkeel_workers") == busy("jobkeel_queue_workers", queue="mail") == 1
    lint = [program("promtool"), "check", "metrics"]
    linted = subprocess.run(lint, input=busy.text, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.backends("postgres")
def test_a_worker_answers_while_its_store_is_out(project):
    jobs, port = project.load("telemetry/apps/measured"), free_port()
    jobs.fine.enqueue()
    with Proxy(project.backend.url) as proxy:
        project.worker("--metrics-port", port, JOBKEEL_URL=proxy.url)
        wait_until(lambda: Scrape.of(port)("jobkeel_worker_runs_total") == 1)
        proxy.refusing = True
        proxy.cut()
        wait_until(lambda: Scrape.of(port)("jobkeel_worker_lease_held") == 0)
        during = Scrape.of(port)
        assert during("jobkeel_store_up") == 0
        assert during("jobkeel_jobs") is None
        assert during("jobkeel_worker_runs_total") == 1
        proxy.refusing = False
        wait_until(lambda: Scrape.of(port)("jobkeel_jobs", state="succeeded") == 1)


@pytest.mark.backends("postgres")
def test_a_scrape_does_not_wait_for_a_store_that_says_nothing(backend, tmp_path):
    with Proxy(backend.url) as proxy, mock.patch.object(metrics, "PATIENCE", 0.05):
        proxy.swallowing = True
        app = App(f"sqlite:///{tmp_path}/near.db", connections={"far": proxy.url})
        wait_until(lambda: scrape(app)("jobkeel_store_up", connection="default") == 1)
        seen = scrape(app)
        assert seen("jobkeel_store_up", connection="far") == 0
        assert seen("jobkeel_jobs") is None  # half of the sum would mislead
        app.close()


@pytest.mark.backends("sqlite")
def test_labels_are_bounded_and_escaped(app):
    noop, odd = app.registry["noop"].bind(), 'a "quoted\\ queue'
    app.enqueue_many(noop.with_options(queue=q) for q in [odd, *map("t{}".format, range(300))])
    seen = scrape(app)
    queues = {sample.labels["queue"] for sample in seen.samples if "queue" in sample.labels}
    assert len(queues) == metrics.MOST_QUEUES + 1
    assert {"default", odd, "(other)"} <= queues
    assert seen("jobkeel_jobs", state="ready") == 301


@pytest.mark.backends("postgres")
def test_the_brokers_outbox_lags_while_the_broker_is_down(backend):
    app = App(backend.url, prefix=backend.prefix, broker=f"amqp://127.0.0.1:{free_port()}/")
    assert scrape(app)("jobkeel_outbox_lag_seconds", outbox="broker") == 0
    app.registry["noop"].enqueue()
    wait_until(lambda: scrape(app)("jobkeel_outbox_lag_seconds", outbox="broker") > 0)
    app.close()


@pytest.mark.backends("postgres")
def test_the_applications_outbox_lags_while_nothing_can_relay_it(backend, tmp_path):
    path = tmp_path / "shop.db"
    with Proxy(backend.url) as proxy, closing(sqlite3.connect(path)) as shop:
        watcher = backend.app(outbox=f"sqlite:///{path}")
        producer = App(proxy.url, prefix=backend.prefix, outbox=watcher.outbox)
        producer.migrate()
        assert scrape(watcher)("jobkeel_outbox_lag_seconds", outbox="application") == 0
        shop.execute("BEGIN")
        producer.registry["noop"].bind().enqueue(tx=shop)
        proxy.refusing = True
        proxy.cut()
        shop.commit()
        assert scrape(watcher)("jobkeel_outbox_lag_seconds", outbox="application") > 0
        watcher.close()


@pytest.mark.backends("sqlite")
def test_a_port_in_use_is_a_clear_error(project):
    project.load("support/apps/empty")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = project.cli("work", "--metrics-port", taken.getsockname()[1])
    assert ended.returncode == 1
    assert "its own --metrics-port" in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.backends("postgres", "mysql", "redis")
def test_a_connection_that_died_while_idle_is_no_outage(backend, monkeypatch):
    monkeypatch.setattr("jobkeel.engine.clock.CLOCK_LIFETIME", 0)  # scrapes come further apart
    with Proxy(backend.url) as proxy, closing(App(proxy.url, prefix=backend.prefix)) as app:
        app.counts()
        proxy.cut()
        assert scrape(app)("jobkeel_store_up") == 1
