"""With real workers, every ending counts, frees and calls back, once."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.fernet import Fernet
from msgspec import Raw, json

from tests.faults.workload import LONG_LEASE, wait_for_count, wait_for_workers
from tests.support.waiting import wait_until


def is_idle(app):
    return not app.jobs(state=["waiting", "scheduled", "ready", "running"], limit=1)


def test_every_ending_counts_frees_its_keys_settles_its_chain_and_calls_its_hooks(project):
    jobs = project.load("faults/apps/endings")
    app, connection = jobs.app, jobs.app.connection()
    expected = {  # the member's state, and its next step's
        "succeed": ["succeeded", "succeeded"],
        "skip": ["skipped", "succeeded"],
        "stop": ["cancelled", "skipped"],
        "cancel": ["cancelled", "skipped"],
        "delete": ["skipped"],
        **{way: ["failed", "skipped"] for way in ("fail", "expire", "time out", "crash", "garble")},
    }
    calls = {way: (jobs.brief if way == "time out" else jobs.member).bind(way) for way in expected}
    chains = [app.chain(calls[w], jobs.after.bind(w)).with_options(tags=[w]) for w in expected]
    batch = app.batch(chains, **jobs.CALLBACKS).enqueue()
    first = {way: app.jobs(tag=way)[-1] for way in expected}
    app.cancel(first["cancel"].id)
    app.forget(first["delete"].id)
    garbled = first["garble"].record
    connection.transact(lambda unit: setattr(unit.edit(garbled), "args", Raw(b"{}")))
    project.worker()
    project.wait_for_marks("stop")
    app.cancel(first["stop"].id)
    wait_until(lambda: batch.info().finished and is_idle(app), 90)

    assert {way: [job.state for job in app.jobs(tag=way)[::-1]] for way in expected} == expected
    info = batch.info()
    assert (info.total, info.succeeded, info.failed, info.cancelled) == (20, 3, 5, 3)
    assert [len(project.marks(name)) for name in jobs.CALLBACKS] == [0, 1, 1]
    assert sorted((mark["way"], mark["error"]) for mark in project.marks("hook")) == [
        ("crash", "Crashed"),
        ("expire", "RetryTimeOver"),
        ("fail", "ValueError"),
        ("garble", "InvalidArguments"),
        ("time out", "TimeoutError"),
    ]
    assert app.get(first["time out"].id).attempts[-1].outcome == "timed_out"
    assert connection.store.scan_cells("key:", 9) == connection.store.scan_cells("gate:", 9) == []


def test_members_count_once_through_kills_and_a_retry(project):
    jobs = project.load("faults/apps/members")
    app = jobs.app
    worker = project.worker()
    pairs = [app.chain(jobs.member.bind(n), jobs.child.bind(n)) for n in range(250)]
    batch = app.batch(pairs, **jobs.CALLBACKS).enqueue()

    def sound_info():
        info = batch.info()
        assert info.total == 500 and min(info.pending, info.succeeded, info.skipped) >= 0
        return info

    for n in (50, 150):
        wait_until(lambda: sound_info() and n in [m["n"] for m in project.marks("held")], 60)  # noqa: B023
        worker.crash()
        project.release(n)
        worker = project.worker()
    wait_until(lambda: sound_info().finished and is_idle(app), 90)
    states = Counter(job.state for job in batch.jobs())
    assert states == {"succeeded": 498, "failed": 1, "skipped": 1}
    assert [getattr(batch.info(), state) for state in states] == list(states.values())
    project.release("mended")
    assert app.retry_batch(batch.id) == 1
    wait_until(lambda: sound_info().succeeded == 500 and is_idle(app))
    stored = Counter(job.args["occasion"] for job in app.jobs(name=jobs.callback.name))
    assert stored == {"catch": 1, "finally_": 2, "then": 1}


def test_workflows_that_are_built_under_busy_workers_run_every_step(project):
    jobs = project.load("faults/apps/members")
    app = jobs.app
    project.worker("--quiet", **LONG_LEASE), project.worker("--quiet", **LONG_LEASE)
    wait_for_workers(project, 2)

    def enqueue_pair(n):
        return app.chain(jobs.member.bind(n), jobs.child.bind(n)).enqueue()

    with ThreadPoolExecutor(2) as producers:
        list(producers.map(enqueue_pair, range(-1, -300, -2)))
    assert app.batch([], then=jobs.callback.bind("empty")).enqueue().wait(30).progress == 1
    wait_for_count(project, "succeeded", 301)
    assert {info.record.runs for info in app.jobs(limit=None)} == {1}
    assert len(project.marks("empty")) == 1


def test_a_killed_producer_leaves_a_large_batch_whole_or_absent(project):
    jobs = project.load("faults/apps/large_batches")
    producer = project.call("produce")
    project.wait_for_marks("committing", 2)
    producer.crash()

    def totals():
        before, count = jobs.app.batches(), jobs.app.counts()["ready"]
        return before == jobs.app.batches() and ([batch.pending for batch in before], count)

    pending, count = wait_until(totals)
    assert set(pending) == {2000} and count == sum(pending)


def test_an_encrypted_workflow_leaves_no_clear_copy_and_listeners_hear_of_it(project, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    jobs, card = project.load("faults/apps/encrypted_workflow"), "4111-secret-2222"
    app, store = jobs.app, jobs.app.connection().store
    steps = jobs.charge.bind(card), jobs.refuse.bind(card)
    chain = app.chain(*steps, catch=jobs.apologise.bind(card)).enqueue()
    seen = [json.encode(item) + getattr(item, "value", b"") for item in store.snapshot()]
    worker = project.worker("--log-format", "json")
    wait_until(lambda: app.counts()["failed"] == 2 and is_idle(app))
    project.wait_for_marks("event", 10)
    assert chain.jobs()[1].error == f"ValueError: {card}{card[::-1]}"
    assert app.jobs(name="apologise")[0].result is True

    seen += [json.encode(item) + getattr(item, "value", b"") for item in store.snapshot()]
    seen += [file.read_bytes() for file in project.folder.glob("jobs.db-wal")]
    seen += [json.encode([repr(job), job.to_dict()]) for job in app.jobs()]
    seen += [worker.output.encode(), repr(steps).encode()]
    assert not [data for data in seen if card.encode() in data or card[::-1].encode() in data]
    assert [mark["name"] for mark in project.marks("middleware")] == ["charge"]
    heard = Counter(mark["kind"] for mark in project.marks("event"))
    assert heard == {"started": 5, "succeeded": 2, "retrying": 1, "failed": 2}


@pytest.mark.backends("sqlite")
def test_a_job_that_releases_itself_lets_others_run_and_keeps_its_worker_from_leaving(project):
    jobs = project.load("faults/apps/impatient")
    app = jobs.app
    app.enqueue_many([jobs.impatient.bind(), jobs.awaited.bind()])
    assert project.worker("--stop-when-empty").wait(60) == 0
    assert [job.state for job in app.jobs()] == ["succeeded", "succeeded"]


@pytest.mark.backends("sqlite")
def test_a_hook_outlives_its_worker_and_the_failed_job(project):
    jobs = project.load("faults/apps/held_hook")
    handle = jobs.doomed.enqueue(5)
    first = project.worker()
    project.wait_for_marks("hook")
    first.crash()
    jobs.app.forget(handle.id)
    project.release("hook")
    project.worker()
    assert [mark["n"] for mark in project.wait_for_marks("hook", 2)] == [5, 5]
