"""Only a job's own failures spend its tries. Also what is pruned, and when."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from jobkeel import App, Concurrency, Fail, JobFailed, Rate, Release, Skip, WrongState, current
from jobkeel.policy.retry import default_backoff

DAY = 86400


@pytest.fixture
def outcome_of(jobkeel_app, jobkeel_queue):
    """Drain a job that raises each error in turn, and the last one for ever. None succeeds."""

    def drain(*errors, **options):
        @jobkeel_app.job(**options)
        def job() -> None:
            if error := errors[min(current().attempt, len(errors)) - 1]:
                raise error

        handle = job.enqueue()
        jobkeel_queue.drain()
        return handle.info()

    return drain


def pauses(info):
    return [
        round((b.started - a.finished) / timedelta(minutes=1)) for a, b in pairwise(info.attempts)
    ]


@pytest.mark.parametrize(
    ("errors", "options", "state", "runs", "error"),
    [
        ([OSError("x")], {}, "failed", 3, "OSError: x"),
        ([OSError("x")], {"tries": 1}, "failed", 1, "OSError: x"),
        ([OSError(), OSError(), None], {}, "succeeded", 3, None),
        ([OSError()] * 20 + [None], {"tries": None}, "succeeded", 21, None),
        ([SystemExit(3)], {"tries": 2}, "failed", 2, "SystemExit: 3"),
        ([Fail("no")], {"tries": None}, "failed", 1, "Fail: no"),
        ([OSError(), KeyError(1)], {"fail_on": LookupError}, "failed", 2, "KeyError: 1"),
        ([Skip("gone")], {}, "skipped", 1, "Skip: gone"),
        ([Release(60)] * 9 + [None], {"tries": 1}, "succeeded", 10, None),
        ([Release(), None], {"fail_on": Exception}, "succeeded", 2, None),
        ([Release(5)], {"max_releases": 2}, "failed", 3, "TooManyReleases"),
        ([Release(5)], {"max_releases": 0}, "failed", 1, "TooManyReleases"),
        ([Release(-1)], {}, "failed", 1, "ConfigurationError"),
        ([Release(600)], {"retry_for": 2000}, "failed", 4, "RetryTimeOver"),
        ([OSError("x")], {"retry_for": 3300, "backoff": 600}, "failed", 6, "OSError: x"),
        ([OSError("x")], {"retry_for": DAY, "tries": 2}, "failed", 2, "OSError: x"),
        ([OSError("x")], {"retry_for": datetime(2000, 1, 1, tzinfo=UTC)}, "failed", 1, "OSError"),
    ],
)
def test_how_a_job_ends(outcome_of, errors, options, state, runs, error):
    info = outcome_of(*errors, **options)
    assert (info.state, len(info.attempts)) == (state, runs)
    assert info.error.startswith(error) if error else info.error is None


@pytest.mark.parametrize(
    ("backoff", "minutes"),
    [
        (600, [10, 10, 10]),
        ([60, timedelta(hours=1)], [1, 60, 60]),
        (lambda failures: 120 * failures, [2, 4, 6]),
        (lambda failures: 1 / 0, [0, 0, 0]),
    ],
)
def test_backoff(outcome_of, backoff, minutes):
    assert pauses(outcome_of(OSError(), tries=4, backoff=backoff)) == minutes


def test_the_default_backoff_doubles_with_jitter_up_to_an_hour():
    for failures, longest in [(1, 2), (2, 4), (5, 32), (10**6, 3600)]:
        delays = {default_backoff(failures) for _ in range(20)}
        assert len(delays) > 1 and longest / 2 <= min(delays) and max(delays) <= longest


def test_waiting_in_the_queue_spends_none_of_retry_for(bench):
    handle = bench.job(retry_for=60, backoff=40).enqueue()
    bench.wait(DAY)
    bench.run("failed")
    assert handle.info().state == "scheduled"
    bench.wait(40)
    bench.run("failed")
    assert handle.info().state == "failed"


def test_timeouts_spend_tries_and_crashes_have_their_own_budget(bench):
    handle = bench.job(tries=2, backoff=0).enqueue()
    for ending in ["timed_out", "crashed", "crashed", *["lost", "interrupted", "returned"] * 5]:
        bench.run(ending)
        assert handle.info().state == "ready"
    bench.run("crashed")
    assert (handle.info().error.type, len(handle.info().attempts)) == ("Crashed", 14)
    bench.app.retry(handle.id)
    for ending in ("crashed", "crashed", "timed_out", "failed"):
        assert bench.run(ending)
    assert (handle.info().state, len(handle.info().attempts)) == ("failed", 18)


def test_fail_on_timeout(bench):
    bench.job(fail_on_timeout=True).enqueue()
    bench.run("timed_out")
    assert bench.states() == ["failed"]


def test_a_job_that_keeps_releasing_itself_lets_the_next_one_run(bench):
    job = bench.job()
    first, second = job.enqueue(1), job.enqueue(2)
    bench.end(bench.claim(1)[0], "released")
    assert [claimed.id for claimed in bench.claim(1)] == [second.id]
    bench.wait(0)
    assert first.info().state == "ready"


def test_a_drain_runs_the_job_that_a_releasing_one_waits_for(jobkeel_app, jobkeel_queue):
    @jobkeel_app.job
    def impatient() -> None:
        if not awaited.info().finished:
            raise Release

    handle, awaited = impatient.enqueue(), jobkeel_app.job(lambda: None, name="awaited").enqueue()
    jobkeel_queue.drain()
    assert [attempt.outcome for attempt in handle.info().attempts] == ["released", "succeeded"]


def test_a_retry_with_no_backoff_is_ready_even_if_the_clock_stepped_back(bench):
    handle = bench.job(backoff=0).enqueue()
    bench.clock.moment -= 1
    bench.run("failed")
    assert handle.info().state == "ready"


def test_only_a_failed_or_cancelled_job_is_retried(bench):
    handle = bench.job().enqueue()
    for _ in range(2):
        with pytest.raises(WrongState, match="Only a failed or cancelled"):
            bench.app.retry(handle.id)
        bench.run()


def test_the_sync_store_raises_a_final_failure_and_bounds_reruns():
    app = App("sync://")

    @app.job(tries=None)
    def never() -> None:
        raise Release(DAY)

    with pytest.raises(JobFailed, match="100 reruns") as caught:
        never.enqueue()
    assert caught.value.info.attempts[-1].number == 101


def test_finished_jobs_go_after_keep_and_failed_ones_stay(bench):
    brief, usual = bench.job("brief", keep=60), bench.job()
    brief.enqueue(), usual.enqueue()
    bench.run()
    brief.enqueue()
    bench.run("failed", final=True)
    bench.wait(61)
    assert bench.states() == ["succeeded", "failed"]
    bench.wait(3 * DAY)
    assert bench.states() == ["failed"]


def test_a_workflow_stays_while_it_can_be_resumed_and_then_leaves_nothing(bench):
    job = bench.job(unique=True, limits=[Concurrency("{n}"), Rate("all", 5, per=60)])
    chain = bench.app.chain(job.bind(1), job.bind(2), catch=job.bind(3))
    batch = bench.app.batch([chain], then=job.bind(4)).enqueue()
    bench.run("failed", final=True)
    assert bench.run() == [3]
    bench.wait(30 * DAY)
    assert (bench.states(), batch.info().total) == (["failed", "skipped"], 2)
    assert bench.app.retry_batch(batch.id) == 1
    assert bench.run() + bench.run() + bench.run() == [1, 2, 4]
    bench.wait(4 * DAY)
    assert bench.is_empty()


def test_skipped_steps_go_once_their_failed_step_is_forgotten(bench):
    job = bench.job()
    chain = bench.app.chain(job.bind(), bench.app.batch([job.bind()], then=job.bind())).enqueue()
    bench.run("failed", final=True)
    bench.app.forget(chain.jobs()[0].id)
    bench.wait(4 * DAY)
    assert bench.is_empty()
