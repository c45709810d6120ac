"""Workers outlive a store that restarts, goes silent or loses its replies."""

import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.stores.protocol import PATIENT_TIMEOUT
from tests.faults.workload import (
    LONG_LEASE,
    let_leases_pass,
    load,
    names_started,
    on_servers,
    outcomes,
    starts,
    wait_for_count,
    wait_for_deaths,
    wait_for_start,
    wait_for_workers,
)
from tests.support.backends import Backend, chosen
from tests.support.mishaps import is_sqlite, write_lock_of
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.servers import PrivateMariaDB, PrivatePostgres, PrivateRedis
from tests.support.waiting import wait_until

SERVERS = {"postgres": PrivatePostgres, "mysql": PrivateMariaDB, "redis": PrivateRedis}
RESUMES_WITHIN = 20  # seconds, as docs/guarantees.md promises after a silence


@pytest.fixture
def proxy(backend):
    with Proxy(backend.url) as made:
        yield made


@contextmanager
def breakable(backend):
    """A URL for workers, and what puts the store out of their reach."""
    if is_sqlite(backend):
        yield backend.url, lambda: write_lock_of(backend)
    else:
        with Proxy(backend.url) as proxy:
            yield proxy.url, proxy.outage


def test_an_outage_of_several_leases_repeats_nothing_and_loses_no_outcome(project):
    jobs = load(project, "outages")
    handles = {name: jobs.ending.enqueue(name) for name in ("succeeds", "fails", "goes on")}
    with breakable(project.backend) as (url, outage):
        workers = [project.worker("--threads", "2", JOBKEEL_URL=url) for _ in range(2)]
        project.wait_for_marks("start", 3)
        wait_for_workers(project, 2)
        with outage():
            project.release("succeeds")
            project.release("fails")
            project.wait_for_marks("end", 2)
            let_leases_pass(project, 2)
        assert [handles[name].result(60) for name in ("succeeds", "fails")] == [1, 2]
        wait_for_workers(project, 2)
        project.release("goes on")
        assert handles["goes on"].result(60) == 1
        assert outcomes(handles["fails"]) == ["failed", "succeeded"]
        assert [worker.poll() for worker in workers] == [None, None]


@pytest.mark.parametrize("store", chosen(SERVERS))
def test_one_worker_outlives_restarts_and_crashes_of_the_server(store, tmp_path):
    with (
        SERVERS[store]() as server,
        closing(Project(tmp_path, Backend(store, server.url))) as project,
    ):
        jobs = load(project, "outages")
        jobs.app.migrate()
        finishing = jobs.ending.enqueue("finishing")
        worker = project.worker("--processes", "2", "--quiet")
        wait_for_start(project, "finishing")
        accepted, done = [], threading.Event()

        def produce():
            while not done.wait(0.02):
                with suppress(StoreUnavailable):
                    calls = [jobs.quick.bind(f"{len(accepted)}")] * 5
                    accepted.extend(jobs.app.enqueue_many(calls))

        producer = threading.Thread(target=produce)
        producer.start()
        try:
            for turn, end in enumerate(
                [server.kill, server.stop, server.kill, server.kill, server.stop]
            ):
                end()
                if turn == 2:
                    project.release("finishing")
                    project.wait_for_marks("end")
                server.start()
                if turn != 3:  # two come right after each other
                    assert jobs.quick.bind().enqueue(id=f"after-{turn}").result(60) == ""
        finally:
            done.set()
            producer.join()
        assert finishing.result(60) == 1
        assert accepted
        assert all(handle.result(60).isdecimal() for handle in accepted)
        assert {info.record.runs for info in jobs.app.jobs(state="succeeded", limit=None)} == {1}
        assert worker.poll() is None
        assert "Traceback" not in worker.output


@on_servers
def test_work_resumes_after_connections_go_silent(project, proxy):
    jobs = load(project)
    worker = project.worker(JOBKEEL_URL=proxy.url)
    assert jobs.quick.enqueue("before").result(30) == "before"
    proxy.swallowing = True  # or it could be back before the probe has looked
    proxy.silence()
    wait_until(lambda: project.cli("health").returncode == 1)
    proxy.swallowing = False
    assert jobs.quick.enqueue("after").result(RESUMES_WITHIN) == "after"
    wait_until(jobs.app.workers)
    assert names_started(project) == ["before", "after"]
    assert worker.poll() is None
    assert "Traceback" not in worker.output


@pytest.mark.backends("postgres", "redis")
def test_a_worker_that_hears_nothing_is_unhealthy_until_it_is_back(project, proxy):
    jobs = load(project)
    worker = project.worker(JOBKEEL_URL=proxy.url)
    wait_until(lambda: project.cli("health").returncode == 0)
    proxy.swallowing = True
    proxy.silence()
    wait_until(lambda: not jobs.app.workers())
    assert project.cli("health").returncode == 1
    beside_it = project.cli("health", JOBKEEL_URL=proxy.url)  # a container's probe is cut off too
    assert (beside_it.returncode, "unreachable" in beside_it.stdout) == (1, True)
    proxy.swallowing = False
    proxy.cut()
    assert jobs.quick.enqueue("after").result(60) == "after"
    assert project.cli("health").returncode == 0
    assert worker.poll() is None


@on_servers
def test_a_worker_that_is_cut_off_stops_a_job_that_holds_a_slot_in_time(project, proxy):
    jobs = load(project, "exclusive")
    exclusive, plain = jobs.exclusive.enqueue(), jobs.held.enqueue("plain")
    cut_off = project.worker("--processes", "2", JOBKEEL_URL=proxy.url)
    project.wait_for_marks("start", 2)
    rescuer = project.worker("--processes", "2")
    with proxy.outage():
        assert exclusive.result(60) == 2
        assert project.marks("alive")[-1]["time"] < starts(project, "exclusive")[1]["time"]
        wait_for_start(project, "plain", 2)
        assert [worker.pid for worker in jobs.app.workers()] == [rescuer.pid]
    wait_for_deaths([starts(project, "plain")[0]["pid"]])
    project.release("plain")
    assert plain.result(30) == "plain 2"
    assert outcomes(exclusive) == outcomes(plain) == ["lost", "succeeded"]
    assert cut_off.poll() is None


@on_servers
def test_a_lost_reply_to_a_claim_or_to_an_outcome_repeats_nothing(project, proxy):
    jobs = load(project, "outages")
    proxy.drop_reply_with(b"in-the-claim")
    proxy.drop_reply_to(b"in-the-outcome")
    handles = [jobs.marked.enqueue(name) for name in ("in-the-claim", "in-the-outcome"[::-1])]
    project.worker(JOBKEEL_URL=proxy.url, **LONG_LEASE)
    wait_for_count(project, "succeeded", 2)
    wait_until(lambda: proxy.dropped_replies == 2)
    assert [outcomes(handle) for handle in handles] == [["succeeded"]] * 2
    assert len(starts(project)) == 2


@pytest.mark.backends("postgres", "mysql")
def test_silence_during_the_search_for_a_lost_claim_is_given_up_as_soon(project, proxy):
    handle = load(project, "outages").marked.enqueue("in-the-claim")
    proxy.drop_reply_with(b"in-the-claim")
    proxy.silence_at(b"worker IS NOT NULL")
    project.worker(JOBKEEL_URL=proxy.url, **LONG_LEASE)
    wait_until(lambda: proxy.silence_trigger is None, 60)
    handle.result(PATIENT_TIMEOUT - 10)
    assert outcomes(handle) == ["succeeded"]


@pytest.mark.backends("postgres", "mysql", "redis")
def test_reconnecting_leaks_nothing(project, proxy):
    jobs = load(project)
    worker = psutil.Process(project.worker("--quiet", JOBKEEL_URL=proxy.url, **LONG_LEASE).pid)

    def size_after(cuts):
        for _ in range(cuts):
            proxy.cut()
            assert jobs.quick.enqueue("a").result(60) == "a"
        return worker.num_fds() + worker.num_threads()

    jobs.quick.enqueue().result(60)
    before = size_after(0)
    assert size_after(15) < before + 10  # its pool may happen to hold a few more


@pytest.mark.backends("postgres")
def test_a_worker_that_is_stopped_during_an_outage_exits_and_says_what_it_leaves(project, proxy):
    handle = load(project, "outages").ending.enqueue("a")
    worker = project.worker("--grace", "0", JOBKEEL_URL=proxy.url)
    wait_for_start(project, "a")
    with proxy.outage():
        project.release("a")
        project.wait_for_marks("end")
        worker.terminate()
        assert worker.wait(60) == 0
    assert "The outcome of 1 job(s) could not be stored" in worker.output
    project.worker()
    assert handle.result(60) == 2
