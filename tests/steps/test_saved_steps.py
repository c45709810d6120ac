"""What a later run of a job gets from its steps."""

import asyncio
import errno
import uuid
from dataclasses import dataclass

import pytest

from jobkeel import ConfigurationError, Depends, StepFailed, WrongState, current
from jobkeel.model import entries


@dataclass
class Page:
    number: int
    id: uuid.UUID


def outcomes(handle):
    return [attempt.outcome for attempt in handle.info().attempts]


def test_a_step_is_a_plain_function_outside_a_job_and_inside_a_step(kit):
    app, queue = kit

    @app.step
    def inner(n: int, *, factor: int = Depends(lambda: 2)) -> int:
        return n * factor

    @app.step
    def outer(n: int) -> int:
        return inner(n) + inner(n)

    handle = app.job(lambda: outer(1), name="job").enqueue()
    queue.drain()
    assert (outer(1), handle.result()) == (4, 4)
    assert [step.name for step in handle.info().steps] == ["outer"]


@pytest.mark.parametrize(("mishap", "ending"), [("crash", "lost"), ("stop", "interrupted")])
def test_a_later_run_gets_the_saved_result_with_its_type(kit, mishap, ending):
    app, queue = kit
    seen = []

    @app.step
    def split(count: int) -> list[Page]:
        return [Page(n, uuid.uuid4()) for n in range(count)]

    @app.step
    def count(pages: list[Page]) -> int:
        seen.append(pages)
        return len(pages)

    @app.job(tries=1)
    def publish() -> list[Page]:
        count(pages := split(200))
        return pages

    getattr(queue, f"{mishap}_after")(split)
    handle = publish.enqueue()
    queue.drain()
    assert seen == [handle.result()] == [handle.info().steps[0].result]
    assert outcomes(handle) == [ending, "succeeded"]


def test_steps_of_other_names_may_come_and_go_but_arguments_may_not_change(kit):
    app, queue = kit
    ran, plan = [], [("a", 1), ("b", 1), ("a", 2)]

    def work(n: int) -> None:
        ran.append(n)

    steps = {name: app.step(work, name=name) for name in "abc"}

    @app.job
    def job() -> None:
        for name, n in plan:
            try:
                steps[name](n)
            except Exception:
                ran.append("swallowed")
        current().receive("go")
        current().receive("go")

    handle = job.enqueue()
    queue.advance()
    plan[:] = [("c", 7), ("a", 1), ("a", 2)]
    handle.signal("go")
    queue.advance()
    assert ran == [1, 1, 2, 7]
    plan[:] = [("a", 2), ("b", 5)]
    handle.signal("go")
    queue.drain()
    info = handle.info()
    assert (info.state, info.error.type, info.record.failures) == ("failed", "StepChanged", 1)
    assert "from_step='a'" in info.error.message and 5 not in ran


def test_a_key_names_a_step_whatever_the_order_and_runs_it_once(kit):
    app, queue = kit
    ran, orders = [], iter([[1, 2, 1], [2, 3, 1]])

    @app.step(key="{page}")
    async def read(page: int) -> int:
        ran.append(page)
        await asyncio.sleep(0)
        return page * 10

    @app.job
    async def job() -> list[int]:
        results = await asyncio.gather(*map(read, next(orders)))
        await current().asleep(60)
        return results

    handle = job.enqueue()
    queue.drain()
    assert (ran, handle.result()) == ([1, 2, 3], [20, 30, 10])


def test_tries_count_from_the_last_new_step(kit):
    app, queue = kit
    calls = []

    @app.step
    def flaky(n: int) -> None:
        calls.append(n)
        if calls.count(n) == 1 or n == 4:
            raise OSError(n)

    @app.job(tries=2)
    def job() -> None:
        for n in range(5):
            flaky(n)

    handle = job.enqueue()
    queue.drain()
    assert calls == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    steps = handle.info().steps
    assert [step.state for step in steps] == ["succeeded"] * 4 + ["failed"]
    assert (steps[0].error, steps[-1].error) == (None, "OSError: 4")


class Declined(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


@pytest.mark.parametrize(
    ("error", "again"),
    [
        (Declined(402, reason="no funds"), Declined),
        (KeyError("k"), KeyError),
        (FileNotFoundError(errno.ENOENT, "No such file", "a.txt"), FileNotFoundError),
        (ValueError(object()), StepFailed),
        (type("Local", (Exception,), {})("x"), StepFailed),
    ],
)
def test_a_caught_exception_is_raised_again_without_running(kit, error, again):
    app, queue = kit
    calls, caught = [], []

    @app.step
    def charge() -> None:
        calls.append("charge")
        raise error

    @app.job
    def job() -> None:
        try:
            charge()
        except Exception as each:
            caught.append(each)
        current().sleep(5)

    job.enqueue()
    queue.drain()
    assert calls == ["charge"] and type(caught[1]) is again
    if again is not StepFailed:
        assert (str(caught[1]), vars(caught[1])) == (str(error), vars(error))


def test_a_task_that_goes_on_beside_a_failure_does_not_make_it_final(kit):
    app, queue = kit
    calls = []

    @app.step(key="{n}")
    async def fetch(n: int) -> int:
        calls.append(n)
        await asyncio.sleep(0)
        if calls == [0]:
            raise OSError("once")
        return n

    @app.job
    async def job() -> list[int]:
        one_at_a_time = asyncio.Semaphore(1)

        async def limited(n):
            async with one_at_a_time:
                return await fetch(n)

        return await asyncio.gather(*map(limited, range(3)))

    handle = job.enqueue()
    queue.drain()
    assert (handle.result(), sorted(calls)) == ([0, 1, 2], [0, 0, 1, 2])


def test_compensation_stays_done_until_a_retry_from_the_step(kit):
    app, queue = kit
    log = []

    @app.step
    async def do(what: str) -> None:
        log.append(what)
        if log == ["reserve", "charge"]:
            raise OSError("declined")

    undo = app.step(do.function, name="undo")

    @app.job(tries=2)
    async def job() -> None:
        await do("reserve")
        try:
            await asyncio.gather(do("charge"))
        except OSError:
            await asyncio.gather(undo("release"))
            raise

    handle = job.enqueue()
    queue.drain()
    app.retry(handle.id)
    queue.drain()
    assert (log, handle.info().error) == (["reserve", "charge", "release"], "OSError: declined")
    with pytest.raises(ConfigurationError, match="It has: do, undo"):
        app.retry(handle.id, from_step="pay")
    app.retry(handle.id, from_step=handle.info().steps[1].number)
    queue.drain()
    assert (log[3:], handle.info().state) == (["charge"], "succeeded")
    with pytest.raises(WrongState):
        app.retry(handle.id, from_step="do")
    assert len(handle.info().steps) == 2


def test_a_checkpoint_is_replaced_and_a_stopping_worker_hands_back_there(kit):
    app, queue = kit
    done = []

    @app.job
    def export() -> None:
        job = current()
        for n in range((job.saved(Page) or Page(0, None)).number, 4):
            done.append(n)
            job.stopping = n == 1
            job.save(Page(n + 1, uuid.uuid4()))

    handle = export.enqueue()
    queue.drain()
    assert (done, outcomes(handle)) == ([0, 1, 2, 3], ["interrupted", "succeeded"])
    assert len(queue.connection.store.scan_cells(entries.ENTRY, 10)) == 1


def test_limits_are_refused_at_once_with_their_cure(kit, monkeypatch):
    app, queue = kit
    monkeypatch.setattr("jobkeel.runtime.steps.run.MOST_ENTRIES", 5)
    child, text = app.job(lambda: None, name="child"), app.step(lambda n: "x" * n, name="text")
    waiting = app.step(lambda: current().sleep(1), name="waiting")
    cases = {
        "at most 5 steps": lambda: [text(1) for _ in range(6)],
        "at most 5 children": lambda: current().gather(child.bind() for _ in range(6)),
        "raise App(max_size=...)": lambda: text(2**20),
        "Pass a reference": lambda: current().save("x" * 2**20),
        "between two steps": lambda: waiting(),
    }
    handles = {cure: app.job(case, name=cure).enqueue() for cure, case in cases.items()}
    queue.drain()
    for cure, handle in handles.items():
        assert cure in handle.info().error.message and outcomes(handle) == ["failed"]
    queue.assert_not_enqueued(child)
