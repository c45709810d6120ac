"""Metrics, summaries and the doctor with many queues, many names and contending workers."""

import threading
from collections import Counter
from unittest import mock

import pytest

from jobkeel import Concurrency
from jobkeel.broker import consumer
from jobkeel.client import backlog
from jobkeel.doctor.examination import examine
from jobkeel.doctor.findings import MOST_ALIKE
from jobkeel.policy import gates, groups, leases, rollups, schedules
from jobkeel.policy.workers import WorkerRecord
from jobkeel.telemetry import metrics
from jobkeel.web.count_cache import CountCache
from tests.support.backends import STORES
from tests.support.proxy import Proxy
from tests.support.scraping import Scrape
from tests.support.servers import free_port
from tests.support.waiting import wait_until

READS = ("counts", "ready_heads", "heads", "rank_heads", "lane", "fronts", "jobs", "search")
READS += ("cells", "scan_cells", "scan_ranges")
on_sqlite = pytest.mark.backends("sqlite")


def scrape(app):
    return Scrape(metrics.render(app)[0].decode())


def fill(app, queues):
    noop = app.registry["noop"].bind()
    app.enqueue_many(noop.with_options(queue=f"t{number}") for number in range(queues))


def spy_on(app, monkeypatch):
    store, spy = app.connection().store, mock.Mock()
    for name in READS:
        getattr(spy, name).side_effect = getattr(store, name)
        monkeypatch.setattr(store, name, getattr(spy, name))
    return spy


def lease(app, worker_id, **fields):
    record = WorkerRecord(id=worker_id, host="web1", pid=7, started=0, **fields)
    app.connection().transact(lambda unit: leases.renew(unit, record, 600))


def said(app, check):
    return [finding.message for finding in examine(app, 600) if finding.check == check]


@pytest.mark.backends(*STORES)
def test_reads_do_not_grow_with_the_number_of_queues(app, monkeypatch):
    looks = [scrape, backlog.queue_summaries, lambda app: CountCache(app).queues()]
    looks.append(lambda app: examine(app, 600))
    spy = spy_on(app, monkeypatch)

    def reads_of(look):
        spy.reset_mock()
        look(app)
        return Counter(call[0] for call in spy.mock_calls)

    fill(app, 2)
    with_few = list(map(reads_of, looks))
    fill(app, 300)
    assert list(map(reads_of, looks)) == with_few
    assert all(0 < reads.total() <= 15 for reads in with_few)

    spy.reset_mock()
    assert backlog.queue_summaries(app, names=["t1"])[0].wait > 0
    assert len(spy.rank_heads.call_args.args[0]) == 1
    monkeypatch.setattr(backlog, "PAGE", 100)
    assert len(backlog.longest_waits(app.connection())) == 300
    assert said(app, "workers")[MOST_ALIKE:] == [f"And {300 - MOST_ALIKE} more like these."]


@on_sqlite
def test_a_store_that_is_slow_to_count_is_up(app, monkeypatch):
    store, may_answer = app.connection().store, threading.Event()
    counts = store.counts
    monkeypatch.setattr(store, "counts", lambda: may_answer.wait(60) and counts())
    monkeypatch.setattr(metrics, "PATIENCE", 0.05)
    wait_until(lambda: scrape(app)("jobkeel_store_up") == 1)
    assert scrape(app)("jobkeel_jobs") is None
    may_answer.set()
    wait_until(lambda: scrape(app)("jobkeel_jobs") == 0)


@on_sqlite
def test_series_do_not_grow_with_the_number_of_names(app):
    for number in range(2000):
        app.job(name=f"job{number}")(lambda: None)
    ran = rollups.Rollup()
    ran.run_counts("default", "job1999").gave_up = 1
    families = {each.name: each for each in metrics.run_metrics("jobkeel", app, [ran])}
    dead = {each.labels["name"]: each.value for each in families["jobkeel_dead_letters"].samples}
    assert len(dead) == rollups.MOST_TOTAL_SERIES
    assert dead["job1999"] == 1


@on_sqlite
def test_an_idle_queue_among_the_rest_needs_no_worker(app, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_QUEUES", 1)
    fill(app, 2)
    lease(app, "a", queues=["t0"])
    assert scrape(app)("jobkeel_queue_workers", queue="(other)") == 0
    app.cancel_all(queue="t1")
    assert scrape(app)("jobkeel_queue_workers", queue="(other)") == 1


@on_sqlite
def test_contention_shows_in_the_metrics_and_the_doctor_names_it(app):
    assert said(app, "contention") == said(app, "outcomes") == []
    noop = app.registry["noop"].bind()
    job = app.job(name="call", limits=[Concurrency("crm", 5)])(lambda: None).enqueue()
    [limit] = app.connection().store.jobs([job.id])[0].limits
    app.connection().transact(lambda unit: gates.save(unit, gates.Gate(limit, {"a": 1})))
    batch = app.batch([noop], name="invoices").enqueue()
    nightly = app.schedule(3600, noop, name="nightly")
    lease(app, "a", conflicts=40, hot_cell=limit.gate, unwritten_for=0.2)
    lease(app, "b", conflicts=50, hot_cell=limit.gate, unwritten_for=14.0)
    lease(app, "c", hot_cell=groups.BATCH + batch.id)
    lease(app, "d", hot_cell=schedules.cursor_key(nightly.identity))

    seen = scrape(app)
    assert seen("jobkeel_conflicts_total") == 90
    assert seen("jobkeel_conflicts_total", worker="a") == 40
    assert seen("jobkeel_oldest_unwritten_outcome_age_seconds") == 14
    contention = "\n".join(said(app, "contention"))
    assert "2 workers keep conflicting over the concurrency limit 'crm'." in contention
    assert f"the batch 'invoices' ({batch.id})" in contention
    assert "the schedule 'nightly'" in contention
    [late] = said(app, "outcomes")
    assert "web1 (pid 7)" in late
    assert "14.0 s ago" in late


@on_sqlite
def test_the_brokers_consumer_reads_a_page_of_lanes_or_only_its_own(app, monkeypatch):
    monkeypatch.setattr(consumer, "DISCOVERY_PAGE", 10)
    monkeypatch.setattr(consumer, "DISCOVERY_INTERVAL", 0)
    fill(app, 25)
    spy, subscriber = spy_on(app, monkeypatch), mock.Mock()

    def consumer_of(*queues):
        services = mock.Mock(queues=queues, connection=app.connection())
        return consumer.Consumer(services, mock.Mock(tickets=str), mock.Mock())

    for_all = consumer_of()
    for _ in range(3):
        for_all._settle(subscriber)
    assert len(subscriber.follow.call_args.args[0]) == 26  # with the default queue
    assert [call.kwargs["limit"] for call in spy.ready_heads.call_args_list] == [10] * 3

    spy.reset_mock()
    for_two = consumer_of("t3", "empty")
    for_two._settle(subscriber)
    assert not spy.mock_calls
    assert for_two._may_have_work({"t3"})
    assert not for_two._may_have_work({"empty"})


@pytest.mark.backends("postgres")
def test_a_worker_shows_an_outcome_that_it_cannot_write(project):
    jobs, port = project.load("telemetry/apps/measured"), free_port()
    age = "jobkeel_worker_oldest_unwritten_outcome_age_seconds"
    jobs.held.enqueue()
    with Proxy(project.backend.url) as proxy:
        project.worker("--metrics-port", port, JOBKEEL_URL=proxy.url)
        wait_until(lambda: Scrape.of(port)("jobkeel_worker_slots", state="busy") == 1)
        assert Scrape.of(port)(age) == 0
        with proxy.outage():
            project.release("it")
            wait_until(lambda: Scrape.of(port)(age) > 0.3)
        wait_until(lambda: Scrape.of(port)("jobkeel_jobs", state="succeeded") == 1)
        wait_until(lambda: Scrape.of(port)(age) == 0)
        assert Scrape.of(port)("jobkeel_worker_conflicts_total") is not None
