"""The broker is down, silent, or killed. No accepted job is lost."""

import threading

import pytest

from jobkeel.broker import relay
from tests.broker.steps import entries, idle_worker, numbers
from tests.support.broker import PrivateRabbit, channel_to
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(project):
    with Proxy(project.backend.broker) as made:
        project.environment["JOBKEEL_BROKER"] = made.url
        yield made


@pytest.mark.backends("sqlite")
def test_with_the_broker_down_jobs_run_and_the_outbox_keeps_only_what_is_true(project, proxy):
    proxy.refusing = True
    jobs = project.load("broker/apps/hinted")
    for number in range(600):
        jobs.note.enqueue(number)
    jobs.broken.enqueue("x")
    assert len(entries(project)) == 601
    assert relay.lag(jobs.app.connection()) > 0
    worker = project.worker()
    wait_until(lambda: jobs.app.counts()["failed"] == 1 and len(entries(project)) == 1)
    assert numbers(project) == list(range(600))
    assert "is not usable" in worker.output
    assert ":guest@" not in worker.output
    assert "Traceback" not in worker.output
    proxy.refusing = False
    wait_until(lambda: not entries(project))  # the dead letter


@pytest.mark.backends("sqlite")
def test_an_enqueue_does_not_wait_for_a_silent_broker(project, proxy):
    jobs = project.load("broker/apps/hinted")
    jobs.note.enqueue(0)
    wait_until(lambda: not entries(project))
    proxy.silence()
    for number in range(1, 20):
        jobs.note.enqueue(number)
    assert len(entries(project)) == 19  # nothing is confirmed, so nothing is deleted
    proxy.cut()
    wait_until(lambda: not entries(project))


@pytest.mark.backends("sqlite")
def test_a_message_whose_confirm_is_lost_is_sent_again(project, proxy):
    jobs = project.load("broker/apps/hinted")
    jobs.note.enqueue(0)
    wait_until(lambda: not entries(project))
    proxy.drop_reply_to(b'{"ids"')
    handle = jobs.note.enqueue(1)
    wait_until(lambda: proxy.dropped_replies and not entries(project))
    idle_worker(project)
    assert handle.result(30) == 1
    assert numbers(project) == [0, 1]


def outlast_the_acknowledgement_deadline(project, jobs, worker):
    long = jobs.held.enqueue("long")
    project.wait_for_marks("start")
    far = jobs.note.bind(-2).enqueue(delay=600)
    beyond = jobs.note.bind(-3).enqueue(delay=2.5)
    near = jobs.note.bind(-4).enqueue(delay=0.2)
    with channel_to(project.backend.broker) as channel:  # the deadline is real, and has passed
        channel.queue_declare("control", exclusive=True)
        channel.basic_consume("control", lambda *delivery: None)
        channel.basic_publish("", "control", b"never acknowledged")
        wait_until(lambda: channel.is_closed)
    assert (near.result(30), beyond.result(30)) == (-4, -3)
    project.release("long")
    long.result(30)
    assert [len(handle.info().attempts) for handle in (long, near, beyond)] == [1, 1, 1]
    assert far.info().state == "scheduled"
    assert worker.poll() is None


@pytest.mark.timeout(300)
@pytest.mark.backends("postgres")
def test_a_broker_with_a_short_deadline_that_is_killed_under_load(backend, tmp_path):
    with PrivateRabbit() as server:
        assert server.addresses() == {"127.0.0.1"}
        backend.broker = server.url
        project = Project(tmp_path, backend, lease=30)
        stop, accepted = threading.Event(), []

        def produce():
            while not stop.wait(0.02):
                accepted.append(jobs.note.enqueue(len(accepted)))

        producer = threading.Thread(target=produce)
        try:
            jobs = project.load("broker/apps/hinted")
            worker = idle_worker(project, "--processes", "2")
            outlast_the_acknowledgement_deadline(project, jobs, worker)
            producer.start()
            wait_until(lambda: len(numbers(project)) > 30)
            server.kill()
            count = len(accepted)
            wait_until(lambda: len(accepted) > count + 30)
            server.start()
            count = len(accepted)
            wait_until(lambda: len(numbers(project)) > count + 30)
            assert producer.is_alive()  # no enqueue has raised
            stop.set()
            producer.join()
            wait_until(lambda: len(numbers(project)) >= len(accepted))
            assert numbers(project) == list(range(len(accepted)))
            wait_until(lambda: not entries(project))
            assert worker.poll() is None
        finally:
            stop.set()
            project.close()
