"""Sleeps, signals and children, on the test kit's clock."""

import asyncio
from datetime import date, timedelta

import pytest

from jobkeel import (
    Concurrency,
    JobFailed,
    JobNotFound,
    KeyReused,
    SignalTimeout,
    WrongState,
    current,
)


def test_a_sleeping_job_keeps_its_key_and_frees_its_permit(kit):
    app, queue = kit
    woke = []

    @app.job(unique=True, limits=[Concurrency("one")], tries=1)
    def remind(n: int) -> None:
        try:
            current().sleep(timedelta(days=n))
        except BaseException:  # even this cannot swallow it
            return
        woke.append(n)

    late, _ = remind.enqueue(3), remind.enqueue(1)
    queue.advance(timedelta(days=2))
    assert (woke, late.info().state, remind.enqueue(3).duplicate) == ([1], "waiting", True)
    assert late.info().waiting_for.startswith("the end of its sleep, at 20")
    queue.advance(timedelta(days=1, seconds=1))
    assert (woke, [step.state for step in late.info().steps]) == ([1, 3], ["succeeded"])


def test_steps_under_way_finish_before_a_task_group_is_suspended(kit):
    app, queue = kit
    log = []

    @app.step
    async def slow() -> None:
        log.append("began")
        await asyncio.sleep(0.02)
        log.append("ended")

    @app.job
    async def job() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(current().asleep(3600))
                group.create_task(current().asleep(3600))
                group.create_task(slow())
        finally:
            await clean_up()

    @app.step
    async def clean_up() -> None:
        log.append("clean")

    handle = job.enqueue()
    queue.advance()
    assert log == ["began", "ended"]
    queue.advance(3601)
    assert (log[2:], handle.info().state) == (["clean"], "succeeded")


def test_signals_come_once_in_order_and_a_late_one_is_kept(kit):
    app, queue = kit

    @app.job
    def job() -> list[list[date] | None]:
        got = []
        for _ in range(4):
            try:
                got.append(current().receive("days", list[date], timeout=timedelta(days=3)))
            except SignalTimeout:
                got.append(None)
        return got

    days = [[date(2030, 1, n)] for n in (1, 2, 3)]
    handle = job.enqueue()
    handle.signal("days", days[0], key="first")
    handle.signal("days", days[0], key="first")
    with pytest.raises(KeyReused):
        handle.signal("days", days[1], key="first")
    app.signal(handle.id, "days", days[1])
    handle.signal("other", 1)
    queue.advance()
    assert handle.info().waiting_for.startswith("the signal 'days', until")
    queue.set_time(queue.now + timedelta(days=4))
    handle.signal("days", days[2], key="last")
    queue.advance()
    assert handle.result() == [days[0], days[1], None, days[2]]
    handle.signal("days", days[2], key="last")
    with pytest.raises(WrongState, match="is succeeded"):
        handle.signal("days", [])
    with pytest.raises(JobNotFound):
        app.signal("unknown", "days", [])


def test_a_signal_of_the_wrong_type_is_kept_until_it_is_dropped(kit, monkeypatch):
    app, queue = kit
    monkeypatch.setattr("jobkeel.policy.signals.MOST_UNRECEIVED", 2)
    handle = app.job(lambda: current().receive("ok", bool), name="job").enqueue()
    handle.signal("ok", "yes"), handle.signal("ok", True)
    with pytest.raises(WrongState, match="Wait until it has received some"):
        handle.signal("ok", False)
    queue.drain()
    assert "from_step='ok'" in handle.info().error.message
    app.retry(handle.id, from_step="ok")
    queue.drain()
    assert handle.result() is True


def test_children_inherit_and_give_their_results_in_order(kit):
    app, queue = kit

    @app.job
    def day(n: int) -> date:
        return date(2030, 1, n)

    own = app.job(lambda: None, name="own", queue="own", priority=0)

    @app.job(queue="books", priority=4)
    def parent() -> list[date]:
        job = current()
        first = job.start(day.bind(9).with_options(delay=60))
        job.run(own.bind())
        return job.gather([first, *map(day.bind, (1, 2))])

    handle = parent.bind().enqueue(tags=["tenant:7"])
    queue.drain()
    assert [each.day for each in handle.result()] == [9, 1, 2]
    children = app.jobs(parent=handle.id)[::-1]
    assert [(c.queue, c.priority) for c in children[:2]] == [("books", 4), ("own", 0)]
    assert {(c.parent_id, *c.tags) for c in children} == {(handle.id, "tenant:7")}
    assert len(children) == 4 and len(handle.info().attempts) == 3


def test_a_failed_parent_cancels_its_children_and_a_retry_brings_them_back(kit):
    app, queue = kit
    broken, ran = {1}, []

    @app.job(tries=1)
    def part(n: int) -> int:
        if n == 2:
            return current().run(part.bind(3).with_options(delay=100))
        if n in broken:
            raise OSError(n)
        ran.append(n)
        return n

    calls = [part.bind(0), part.bind(1).with_options(delay=0.5), part.bind(2)]
    parent = app.job(lambda: current().gather(calls), name="parent", tries=1)
    handle = parent.enqueue()
    queue.advance(1)
    states = [job.state for job in app.jobs()][::-1]
    assert states == ["failed", "succeeded", "failed", "cancelled", "cancelled"]
    assert handle.info().error.type == "JobFailed"
    broken.clear()
    app.retry(handle.id)
    queue.drain()
    assert (handle.result(), ran) == ([0, 1, 3], [0, 1, 3])


@pytest.mark.parametrize("action", ["cancel", "forget"])
def test_a_child_that_is_taken_away_wakes_its_parent_and_stays_failed(kit, action):
    app, queue = kit
    child, caught = app.job(lambda: 1, name="child"), []

    @app.job
    def parent() -> None:
        try:
            current().gather(child.bind().with_options(delay=n) for n in (100, 200))
        except JobFailed as error:
            caught.append(str(error))
        current().sleep(500)

    handle = parent.enqueue()
    queue.advance()
    first = app.jobs(parent=handle.id)[-1]
    getattr(app, action)(first.id)
    queue.advance()
    if action == "cancel":
        app.retry(first.id)
    queue.drain()
    assert len(caught) == 2 and caught[0] == caught[1] and first.id in caught[0]


def test_tasks_that_wait_for_different_children_each_go_on(kit):
    app, queue = kit
    quick = app.job(lambda: 1, name="quick")
    patient = app.job(lambda: current().receive("go", int), name="patient")

    @app.step
    async def tell(child: str, value: int) -> None:
        await app.asignal(child, "go", value)

    @app.job
    async def parent() -> int:
        job = current()
        waiting = await job.astart(patient.bind())

        async def feed():
            await tell(waiting.id, await job.arun(quick.bind()) + 1)

        return (await asyncio.gather(job.arun(waiting), feed()))[0]

    handle = parent.enqueue()
    queue.drain()
    assert handle.result() == 2
