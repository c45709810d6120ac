"""`sync://`: whatever makes a job ready also runs it."""

import pytest

from jobkeel import App, JobFailed


def test_a_job_of_another_store_runs_what_it_enqueues_here():
    outer, inner, log = App("sync://"), App("sync://"), []
    note = inner.job(lambda: log.append("inner"), name="note")

    @outer.job
    def enqueuer() -> None:
        note.enqueue()
        log.append("outer")

    enqueuer.enqueue()
    assert log == ["inner", "outer"]


def test_added_members_run():
    app = App("sync://")
    echo = app.job(lambda n: n, name="echo")
    batch = app.batch([echo.bind(1)]).enqueue()
    app.add_to_batch(batch.id, [echo.bind(2)])
    assert [job.result for job in batch.jobs()] == [1, 2]


def test_retried_jobs_run():
    app, divisors = App("sync://"), [1, 0, 0]
    job = app.job(lambda: 1 / divisors.pop(), name="job", tries=1)
    with pytest.raises(JobFailed):
        job.bind().enqueue(id="one")
    app.retry("one")
    assert (app.get("one").state, divisors) == ("failed", [1])
    assert app.retry_all() == 1
    assert app.get("one").state == "succeeded"


def test_ctrl_c_cancels_the_job_and_frees_its_key():
    app, presses = App("sync://"), [KeyboardInterrupt]

    @app.job(unique=True)
    def job() -> None:
        if presses:
            raise presses.pop()

    with pytest.raises(KeyboardInterrupt):
        job.enqueue()
    assert [info.state for info in app.jobs()] == ["cancelled"]
    assert not job.enqueue().duplicate
