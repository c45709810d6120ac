"""Failure hooks, listeners, middleware, tags and encryption, on the test kit."""

from contextlib import asynccontextmanager, contextmanager

import pytest
from cryptography.fernet import Fernet

from jobkeel import Concurrency, ConfigurationError, Debounce, Fail, Release, Skip, current


@pytest.fixture
def app(jobkeel_app, jobkeel_queue):
    return jobkeel_app


def test_hooks_run_once_for_a_final_failure_and_a_failing_hook_calls_none(app, jobkeel_queue):
    seen = []
    doomed = app.job(lambda n: 1 / n, name="doomed")
    other = app.job(lambda n: 1 / n, name="other", tries=1)

    @doomed.on_failure
    def own(failed):
        seen.append(("own", failed.args, len(failed.attempts), failed.error.type))

    @app.on_failure
    @app.job(tries=1, queue="alerts", priority=4, keep=60)
    def broken(failed):
        seen.append(("every", failed.name, current().queue))
        raise OSError

    doomed.enqueue(0), doomed.enqueue(1), other.enqueue(0), other.enqueue(0).cancel()
    jobkeel_queue.drain()
    assert sorted(seen, key=str) == [
        ("every", "doomed", "alerts"),
        ("every", "other", "alerts"),
        ("own", {"n": 0}, 3, "ZeroDivisionError"),
    ]


def test_listeners_hear_each_event_and_cannot_harm_the_job(app, jobkeel_queue, caplog):
    heard = []

    @app.job
    def bumpy() -> None:
        if error := {1: OSError(), 2: Release(1), 4: Fail(), 5: Skip()}.get(current().attempt):
            raise error

    async def listen(event):
        heard.append(event.kind)
        raise ValueError(event.name)

    for kind in ["enqueued", "started", "retrying", "released", "succeeded", "cancelled"]:
        app.on(kind)(listen)
    handle = bumpy.enqueue()
    jobkeel_queue.drain()
    bumpy.enqueue().cancel()
    runs = ["started", "retrying", "started", "released", "started", "succeeded"]
    assert heard == ["enqueued", *runs, "enqueued", "cancelled"]
    assert handle.info().state == "succeeded"
    assert caplog.text.count("A listener for") == len(heard)


@pytest.mark.parametrize("is_async", [False, True])
def test_middleware_nests_and_can_choose_the_ending(app, jobkeel_queue, is_async):
    log = []

    @contextmanager
    def outer(job):
        log.append(f"outer {job.args['n']}")
        if job.args["n"] < 0:
            raise Skip("negative")
        try:
            yield
        except ZeroDivisionError:
            raise Fail("mapped") from None

    @asynccontextmanager
    async def inner(job):
        log.append("inner")
        yield
        log.append("left")

    def divide(n: int) -> float:
        return 1 / n

    async def adivide(n: int) -> float:
        return 1 / n

    app.middleware.append(outer)
    job = app.job(adivide if is_async else divide, middleware=[inner])
    app.enqueue_many(map(job.bind, [2, 0, -1]))
    ran = [(job.result, job.error) for job in jobkeel_queue.drain()]
    assert ran == [(0.5, None), (None, "Fail: mapped"), (None, "Skip: negative")]
    assert log == ["outer 2", "inner", "left", "outer 0", "inner", "outer -1"]


def test_tags_add_up_and_select_jobs(app):
    job = app.job(lambda: None, name="job", tags=["mail"])
    tagged = job.bind().enqueue(tags=["user:7", "mail"])
    app.batch([job.bind()]).enqueue(tags="user:8")
    assert tagged.info().tags == ["mail", "user:7"]
    assert [len(app.jobs(tag=tag)) for tag in ("mail", "user:8", "user")] == [2, 1, 0]
    assert (app.cancel_all(tag="user:7"), tagged.info().state) == (1, "cancelled")


def test_keys_rotate_and_a_missing_key_loses_no_job(app, jobkeel_queue, monkeypatch):
    old, new = Fernet.generate_key().decode(), Fernet.generate_key().decode()
    options = {"debounce": Debounce("{card}", 1), "limits": [Concurrency("{card}")]}
    job = app.job(lambda card: card * 2, name="job", encrypt=True, **options)
    for keys, cause in [("", "needs a key"), ("secret-typo", "holds a bad key")]:
        monkeypatch.setenv("JOBKEEL_KEYS", keys)
        with pytest.raises(ConfigurationError, match=cause) as caught:
            job.enqueue("4-1")
        assert "secret-typo" not in str(caught.value)
    monkeypatch.setenv("JOBKEEL_KEYS", old)
    handle = job.enqueue("4-1")
    monkeypatch.setenv("JOBKEEL_KEYS", new)
    assert job.enqueue("4-2").id != handle.id
    jobkeel_queue.drain()
    assert "No key in JOBKEEL_KEYS decrypts" in handle.info().error
    monkeypatch.setenv("JOBKEEL_KEYS", f"{new},{old}")
    app.retry(handle.id)
    jobkeel_queue.drain()
    monkeypatch.setenv("JOBKEEL_KEYS", new)
    assert (handle.result(), handle.info().to_dict()["result"]) == ("4-14-1", "<encrypted>")
