"""With the poll set to an hour, only the broker can make these jobs run."""

import json
from contextlib import suppress

import pytest

from jobkeel.broker import relay
from tests.broker.steps import entries, idle_worker, numbers
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.backends("sqlite")


def declared(project, ending):
    return f"{project.backend.prefix}.{ending}"


def status(channel, name):
    return channel.queue_declare(name, passive=True).method


def take(channel, name):
    """The next message's headers and body."""

    def get():
        method, properties, body = channel.basic_get(name, auto_ack=True)
        return method and (properties, body)

    return wait_until(get)


@pytest.mark.backends("sqlite", "postgres", "mysql")
def test_deliveries_drive_the_work(project, channel):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project)
    assert [jobs.note.enqueue(number).result(30) for number in range(3)] == [0, 1, 2]
    assert jobs.note.bind(3).enqueue(queue="reports").result(30) == 3  # a queue new to the worker
    assert jobs.note.bind(4).enqueue(delay=0.3).result(30) == 4
    handles = jobs.app.enqueue_many(jobs.note.bind(number) for number in range(5, 1200))
    wait_until(lambda: len(numbers(project)) >= 1200)
    assert handles[-1].result(30) == 1199
    assert numbers(project) == list(range(1200))
    wait_until(lambda: not entries(project))
    wait_until(lambda: status(channel, declared(project, "jobs.default")).message_count == 0)


@on_sqlite
def test_a_job_waits_for_its_message_and_duplicates_run_nothing_twice(project, channel):
    jobs = project.load("broker/apps/hinted")
    worker = idle_worker(project)
    connection = jobs.app.connection()
    connection.extensions.clear()

    def leaves_a_job_alone():
        handle = jobs.note.enqueue(len(numbers(project)))
        with suppress(TimeoutError):
            handle.result(1.5)
            return None  # the worker was still making its first looks
        return handle

    handle = wait_until(leaves_a_job_alone)
    name = declared(project, "jobs.default")
    for _ in range(50):
        channel.basic_publish("", name, json.dumps({"ids": [handle.id, "no-such-job"]}))
    handle.result(30)
    channel.basic_publish("", name, b"last")
    take(channel, declared(project, "dead"))  # so the worker has seen all that came before
    assert numbers(project) == list(range(len(numbers(project))))
    assert len(handle.info().attempts) == 1
    assert worker.poll() is None


@on_sqlite
def test_a_ticket_does_not_wait_until_an_earlier_one_is_settled(project):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project, TIME_TO_CLAIM="3600")
    assert [jobs.note.enqueue(number).result(30) for number in range(3)] == [0, 1, 2]


@on_sqlite
def test_a_short_lived_producer_and_its_fork_send_durable_ids_and_no_arguments(project, channel):
    project.load("broker/apps/hinted")
    producer = project.call("enqueue_and_fork", PYTHONWARNINGS="ignore")
    assert producer.wait(60) == 0
    name = declared(project, "jobs.default")
    messages = [take(channel, name) for _ in range(2)]
    assert sorted(body for _, body in messages) == [
        b'{"ids":["%s"]}' % job_id.encode() for job_id in sorted(producer.output.split())
    ]
    assert {properties.delivery_mode for properties, _ in messages} == {2}


@on_sqlite
def test_the_sending_threads_import_nothing(project):
    """A fork in the middle of their import would leave that module locked in the copy for ever."""
    project.load("broker/apps/hinted")
    producer = project.call("enqueue_and_print_imports_of_other_threads")
    assert producer.wait(60) == 0
    assert producer.output == ""
    assert not entries(project)


@on_sqlite
def test_the_entry_of_a_producer_that_died_after_its_commit_is_swept(project):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project)
    wait_until(lambda: not entries(project))
    jobs.app.connection().committed = lambda unit: None
    handle = jobs.note.enqueue(1)
    assert len(entries(project)) == 1
    wait_until(lambda: relay.lag(jobs.app.connection()) > 0.2)
    assert handle.result(30) == 1
    wait_until(lambda: relay.lag(jobs.app.connection()) == 0)


@pytest.mark.backends("postgres")
def test_the_entry_shares_the_fate_of_the_callers_transaction(project):
    import psycopg

    jobs = project.load("broker/apps/hinted")
    with psycopg.connect(project.backend.url) as transaction:
        jobs.note.bind(0).enqueue(tx=transaction)
        transaction.rollback()
        assert not entries(project)
        idle_worker(project)
        handle = jobs.note.bind(1).enqueue(tx=transaction)
        transaction.commit()
    assert handle.result(30) == 1
    assert numbers(project) == [1]


@on_sqlite
def test_exhausted_jobs_and_malformed_messages_become_dead_letters(project, channel):
    jobs = project.load("broker/apps/hinted")
    worker = idle_worker(project)
    dead, tickets = declared(project, "dead"), declared(project, "jobs.default")
    failed = project.wait_for_state(jobs.broken.enqueue("hunter2"), "failed")
    properties, body = take(channel, dead)
    assert json.loads(body) == {"id": failed.id, "name": failed.name, "queue": "default"}
    assert properties.headers == {"reason": "failed"}
    assert len(failed.attempts) == 2
    for junk in (b"\xff\x00", b"", b'{"ids": 5}', b'{"ids": ["\xff"]}', b'{"x":' + b"[" * 70_000):
        channel.basic_publish("", tickets, junk)
        properties, body = take(channel, dead)
        assert body == junk[:65536]
        assert properties.headers == {"reason": "malformed", "source": tickets}
    assert jobs.note.enqueue(1).result(30) == 1
    assert "Traceback" not in worker.output


@on_sqlite
def test_a_worker_takes_only_the_tickets_of_its_queues(project, channel):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project, "--queue", "mail", queue="mail")
    handle = jobs.note.enqueue(1)
    wait_until(lambda: not entries(project))
    waiting = status(channel, declared(project, "jobs.default"))
    assert (waiting.message_count > 0, waiting.consumer_count) == (True, 0)
    assert handle.info().state == "ready"


@on_sqlite
def test_a_worker_that_is_full_passes_its_tickets_on(project):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project)
    jobs.held.enqueue("long")
    project.wait_for_marks("start")
    idle_worker(project)
    # The broker deals to the two in turn.
    assert [jobs.note.enqueue(number).result(30) for number in range(6)] == list(range(6))


@on_sqlite
def test_a_resume_reaches_the_workers(project):
    jobs = project.load("broker/apps/hinted")
    idle_worker(project)
    jobs.app.pause("default")
    handle = jobs.note.enqueue(1)
    with pytest.raises(TimeoutError):
        handle.result(0.5)
    jobs.app.resume("default")
    assert handle.result(30) == 1


@on_sqlite
def test_a_deleted_queue_comes_back(project, channel):
    jobs = project.load("broker/apps/hinted")
    name = declared(project, "jobs.default")
    jobs.note.enqueue(0)
    wait_until(lambda: not entries(project))
    channel.queue_delete(name)
    returned = jobs.note.enqueue(1)
    wait_until(lambda: not entries(project))
    assert json.loads(take(channel, name)[1]) == {"ids": [returned.id]}
    idle_worker(project)
    channel.queue_delete(name)
    assert [jobs.note.enqueue(number).result(30) for number in (2, 3, 4)] == [2, 3, 4]
    assert numbers(project) == [0, 1, 2, 3, 4]
    wait_until(lambda: status(channel, name).consumer_count == 1)
