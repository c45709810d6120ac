"""What a worker records and prints: tries, progress, pruning, its banner and its lines."""

import json
import re
from urllib.parse import urlsplit

import pytest

from tests.faults.workload import LONG_LEASE, about_processes, load, outcomes, wait_for_start
from tests.support.waiting import wait_until


@about_processes
def test_the_workers_flags_apply_to_jobs_that_do_not_say(project):
    jobs = load(project, "bookkeeping")
    plain, own, patient = jobs.plain.enqueue(), jobs.own.enqueue(), jobs.patient.enqueue()
    project.worker("--tries", "5", "--backoff", "0,1h", "--timeout", "0.6", **LONG_LEASE)
    slow = jobs.held.enqueue("never")
    assert patient.result(30) is None
    assert len(project.wait_for_state(own, "failed").attempts) == 3
    for handle, ending in ((plain, "failed"), (slow, "timed_out")):
        info = project.wait_for_state(handle, "scheduled")
        assert outcomes(handle) == [ending] * 2
        assert (info.due - info.attempts[-1].finished).total_seconds() == pytest.approx(
            3600, abs=30
        )


@about_processes
def test_only_failures_spend_tries(project):
    jobs = load(project, "bookkeeping")
    releasing, plain = jobs.releasing.enqueue(), jobs.plain.enqueue()
    assert project.worker("--tries", "4", "--backoff", "0", "--stop-when-empty").wait(60) == 0
    assert outcomes(releasing) == ["released"] * 3 + ["succeeded"]
    assert (plain.info().state, outcomes(plain)) == ("failed", ["failed"] * 4)


def test_progress_shows_while_the_job_runs_and_a_cancel_reaches_it(project):
    jobs = load(project, "bookkeeping")
    handle = jobs.progressing.enqueue()
    project.worker(**LONG_LEASE)
    wait_until(lambda: (handle.info().progress, handle.info().progress_message) == (0.5, "halfway"))
    assert (handle.info().state, handle.info().worker) == ("running", jobs.app.workers()[0].id)
    assert handle.info().started is not None
    project.release("first")
    wait_until(lambda: handle.info().progress == 0.75)
    handle.cancel()
    assert project.wait_for_state(handle, "cancelled").progress_message == "nearly"


def test_finished_jobs_are_pruned_but_failed_ones_stay(project):
    jobs = load(project, "bookkeeping")
    jobs.app.enqueue_many([jobs.fleeting.bind(False)] * 20)
    staying = {jobs.fleeting.enqueue(True).id, jobs.quick.enqueue().id}
    project.worker()
    wait_until(lambda: {info.id for info in jobs.app.jobs() if info.finished} == staying)
    wait_until(lambda: sum(jobs.app.counts().values()) == 2)


@about_processes
def test_the_banner_and_one_line_for_each_run(project):
    jobs = load(project, "bookkeeping")
    good, bad = jobs.quick.enqueue(), jobs.own.enqueue()
    worker = project.worker("--queue", "default,mail", "--stop-when-empty")
    assert worker.wait(60) == 0
    lines = worker.output.splitlines()
    assert lines[0].startswith("jobkeel worker ")
    assert re.search(r"queues +default, mail\n +processes +1\n", worker.output)
    assert re.search(rf"\d\d:\d\d:\d\d  succeeded +quick  {good.id}  [\d.]+ m?s\n", worker.output)
    about_bad = [line for line in lines if bad.id in line]
    assert [line.split()[1] for line in about_bad] == ["retrying", "retrying", "failed"]
    assert all("ValueError: no good" in line for line in about_bad)
    assert lines[-1].endswith("Stopped (empty) after 4 job(s).")


@pytest.mark.backends("postgres")
def test_json_lines_and_no_password(project):
    parts = urlsplit(project.backend.url)
    password = parts.password or "unused-secret"
    url = parts._replace(netloc=f"{parts.username}:{password}@{parts.netloc.rpartition('@')[2]}")
    handle = load(project).quick.enqueue()
    worker = project.worker("--log-format", "json", "--once", JOBKEEL_URL=url.geturl())
    assert worker.wait(60) == 0
    lines = [json.loads(line) for line in worker.output.splitlines()]
    assert [line["job_id"] for line in lines if line.get("event") == "succeeded"] == [handle.id]
    assert parts.hostname in lines[0]["store"]
    assert f":{password}@" not in worker.output


@about_processes
def test_a_worker_is_listed_with_what_it_runs(project):
    jobs = load(project)
    jobs.held.enqueue("a")
    worker = project.worker("--threads", "2", "--queue", "default")
    wait_for_start(project, "a")
    (listed,) = wait_until(lambda: [each for each in jobs.app.workers() if each.running])
    assert (listed.pid, listed.queues, listed.slots) == (worker.pid, ["default"], 2)
