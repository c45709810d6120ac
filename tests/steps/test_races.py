"""Orders of events that could lose a wake-up, repeat a child, or hold up other jobs."""

import asyncio
import math
import threading

from jobkeel import Fail, JobFailed, current
from jobkeel.errors import Conflict, StoreUnavailable
from jobkeel.model.entries import Entry
from jobkeel.model.records import Record
from jobkeel.policy import journals
from jobkeel.runtime.steps import saver


def test_the_first_of_two_signals_decides(kit):
    app, queue = kit

    @app.job
    async def review() -> str:
        waits = [asyncio.create_task(current().areceive(name, str)) for name in ("yes", "no")]
        done, others = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in others:
            task.cancel()
        return done.pop().result()

    for name in ("yes", "no"):
        handle = review.enqueue()
        queue.advance()
        handle.signal(name, name)
        queue.advance()
        assert handle.result(0) == name


def test_a_signal_that_is_not_counted_yet_hides_no_other(kit):
    app, queue = kit

    def take_one_before_its_notice(unit):
        job = unit.job(handle.id)
        journals.change(unit, job, unreceived=journals.of(job).unreceived - 1)

    @app.job
    def job() -> int:
        try:
            return current().receive("number", int)
        finally:
            if current().attempt == 1:  # after the look, and before the job is suspended
                app.connection().transact(take_one_before_its_notice)
                handle.signal("number", 7)

    handle = job.enqueue()
    queue.advance()
    assert handle.result(0) == 7


def test_a_retry_from_a_step_does_not_bring_back_the_children_that_it_forgets(kit):
    app, queue = kit
    ran = []

    @app.step
    def plan() -> None:
        pass

    @app.job
    def child() -> None:
        ran.append(current().id)

    @app.job
    def parent() -> None:
        plan()
        started = current().start(child.bind())
        if current().attempt == 1:
            raise Fail("not yet")
        current().run(started)

    handle = parent.enqueue()
    queue.drain()
    app.retry(handle.id, from_step="plan")
    queue.drain()
    assert (handle.info().state, len(ran)) == ("succeeded", 1)


def test_a_child_that_cannot_be_brought_back_fails_its_gather(kit):
    app, queue = kit

    @app.job(unique=True)
    def child() -> None:
        raise Fail("no")

    @app.job(tries=1)
    def parent() -> str:
        assert current().attempt < 4, "it is woken again and again"
        try:
            current().run(child.bind())
        except JobFailed:
            if current().attempt == 2:
                raise
        return "went on"

    handle = parent.enqueue()
    queue.drain()
    child.bind().enqueue(delay=3600)  # it takes the key
    app.retry(handle.id)
    queue.advance()
    assert handle.result(0) == "went on"


def test_an_outage_while_the_journal_is_read_is_not_the_exception_of_a_step(kit, monkeypatch):
    app, queue = kit
    scan, outages = journals.scan, [StoreUnavailable("down")] * 2

    def fail_at_first(*where):
        if outages:
            raise outages.pop()
        return scan(*where)

    @app.step
    def charge() -> str:
        return "charged"

    @app.job
    def order() -> str:
        try:
            outcome = charge()
        except Exception:
            return "refunded"
        current().sleep(1)
        return outcome

    monkeypatch.setattr(journals, "scan", fail_at_first)
    handle = order.enqueue()
    queue.drain()
    assert (handle.result(0), outages) == ("charged", [])


def test_a_step_that_ends_during_an_outage_does_not_run_again(kit, monkeypatch):
    app, queue = kit
    connection, ran = app.connection(), []
    clock, now = connection.store_clock, connection.store.now
    monkeypatch.setattr(connection, "clock", clock)
    outages = []

    def now_or_fail():
        if outages:
            raise outages.pop()
        return now()

    @app.step
    def long_upload() -> None:
        ran.append(1)
        outages.extend([StoreUnavailable("down")] * 2)
        clock._read = (-math.inf, 0.0)  # so long that the store's time must be read again

    monkeypatch.setattr(connection.store, "now", now_or_fail)
    handle = app.job(lambda: long_upload(), name="upload", tries=1).enqueue()
    queue.advance()
    assert (handle.info().state, ran, outages) == ("succeeded", [1], [])


def claims(app, count):
    app.job(lambda: None, name="held")
    ids = [app.registry["held"].enqueue().id for _ in range(count)]
    return [saver.Claim(job) for job in app.connection().store.jobs(ids)]


def write_of(claim, rule=None):
    write = saver.Write(claim, rule or saver.saving([Entry("step", "one", 1)]), [1])
    write.waiter = threading.Semaphore(0)
    return write


def test_a_save_whose_reply_is_lost_is_stored_once(app, monkeypatch):
    [claim], store = claims(app, 1), app.connection().store
    commit = store.commit

    def lose_the_reply(changes):
        monkeypatch.undo()
        commit(changes)
        raise StoreUnavailable("no reply")

    monkeypatch.setattr(store, "commit", lose_the_reply)
    shared, write = saver.Saver(app.connection()), write_of(claim)
    assert not shared.save_here(write)
    shared.put(write)
    assert write.waiter.acquire(timeout=20)
    assert (write.error, claim.is_lost, [e.name for e in write.saved]) == (None, False, ["one"])
    assert len(store.scan_cells("entry:", 10)) == 1


def test_a_job_whose_save_keeps_conflicting_holds_up_no_other(kit):
    app, _ = kit
    blocked, *others = claims(app, 6)
    is_free = threading.Event()

    def conflict(unit, job: Record):
        if not is_free.is_set():
            raise Conflict("an open transaction holds its child's key")
        return []

    shared = saver.Saver(app.connection())
    writes = [write_of(blocked, conflict), *map(write_of, others)]
    for write in writes:
        shared.put(write)
    try:
        assert all(write.waiter.acquire(timeout=20) and write.saved for write in writes[1:])
    finally:
        is_free.set()
    assert writes[0].waiter.acquire(timeout=20)
