"""The guarantees of steps, on every store, with real workers and real kills."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.fernet import Fernet

from jobkeel import WrongState
from tests.support.mishaps import freeze
from tests.support.waiting import wait_until


def stages(project, job):
    return [mark["n"] for mark in project.marks("stage") if mark["job"] == job]


def outcomes(handle):
    return [attempt.outcome for attempt in handle.info().attempts]


def test_no_saved_step_runs_again_after_a_crash_a_freeze_or_a_deploy(project):
    jobs = project.load("steps/apps/pipeline")
    names = ["crashed", "frozen", "stopped"]
    handles = {name: jobs.staged.bind(name).enqueue(queue=name) for name in names}
    workers = {name: project.worker("--queue", name) for name in names}
    picky, drifting, stumbling = (j.enqueue() for j in (jobs.picky, jobs.drifting, jobs.stumbling))
    wait_until(lambda: all(stages(project, name) == [0, 1] for name in names))
    frozen_children = workers["frozen"].children()
    workers["crashed"].crash()
    for process in (workers["frozen"], *frozen_children):
        freeze(process, project.backend)
    workers["stopped"].terminate()
    project.worker()
    for name in names:
        project.release(name)
    assert [handle.result(60) for handle in handles.values()] == [[1, 5001, 10001]] * 3
    for process in frozen_children:  # its supervisor stays frozen, so only the claim stops it
        os.kill(process.pid, signal.SIGCONT)
    assert picky.result(60) == "KeyError('no')" and len(project.marks("refuse")) == 1
    os.kill(workers["frozen"].pid, signal.SIGCONT)
    workers["frozen"].terminate()
    workers["frozen"].wait(30)
    assert stages(project, "crashed") == stages(project, "frozen") == [0, 1, 1, 2]
    assert stages(project, "stopped") == [0, 1, 2] and len(handles["frozen"].info().steps) == 3
    assert outcomes(handles["crashed"]) == ["lost", "succeeded"]
    assert outcomes(handles["stopped"]) == ["interrupted", "succeeded"]
    assert "handed the job back" in handles["stopped"].info().attempts[0].error.message
    assert project.wait_for_state(drifting, "failed").error.type == "StepChanged"
    assert (stages(project, "drifting"), outcomes(drifting)) == ([0, 2], ["crashed", "failed"])
    stumbling.result(60)  # three failures, with two tries
    assert [mark["n"] for mark in project.marks("stumble")] == [1, 1, 2, 2, 3, 3]


def test_signals_and_children_outlast_kills(project):
    jobs = project.load("steps/apps/pipeline")
    app, count = jobs.app, 30
    asleep = jobs.hibernating.enqueue()  # it comes first for the listeners' one permit
    listeners = [jobs.listener.enqueue(count) for _ in range(2)]
    parent, doomed = jobs.squares.enqueue(list(range(300))), jobs.squares.enqueue([-1, 2])
    bereft = jobs.squares.enqueue([-2])
    first = project.worker()

    def send(handle, numbers):
        for n in numbers:
            handle.signal("number", n)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, listeners, [range(10)] * 2))
        wait_until(lambda: len(listeners[0].info().steps) > 5 and project.marks("square"))
        first.crash()
        project.worker(), project.worker()
        list(pool.map(send, listeners, [range(10, count)] * 2))
    assert [handle.result(90) for handle in listeners] == [list(range(count))] * 2
    assert parent.result(60) == sum(n * n for n in range(300))
    assert len(app.jobs(parent=parent.id, limit=None)) == 300
    assert outcomes(parent).count("suspended") <= 1
    wait_until(lambda: app.jobs(parent=doomed.id, state="running"))
    assert project.wait_for_state(doomed, "waiting").waiting_for == "its child jobs"
    assert (asleep.info().state, jobs.hibernating.enqueue().duplicate) == ("waiting", True)
    with pytest.raises(WrongState):
        listeners[0].signal("number", count)
    app.cancel(wait_until(lambda: app.jobs(parent=bereft.id))[0].id)
    assert project.wait_for_state(bereft, "failed").error.type == "JobFailed"
    doomed.cancel(), asleep.cancel()
    wait_until(lambda: not app.jobs(state=["running", "ready", "waiting"]))
    app.forget_all()
    store = app.connection().store
    wait_until(lambda: not store.scan_cells("entry:", 1) and not store.scan_cells("part:", 1))


def test_all_that_an_encrypted_job_saves_is_encrypted(project, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    jobs = project.load("steps/apps/pipeline")
    handle = jobs.secretive.enqueue("hunter two")
    handle.signal("more", "hunter three"), handle.signal("unread", "hunter four")
    project.worker()
    assert handle.result(60) == "HUNTER TWOhunter three"
    steps = handle.info().steps
    assert [step.result for step in steps] == ["HUNTER TWO", "HUNTER TWO", "hunter three"]
    stored = [*jobs.app.connection().store.snapshot(), *(step.to_dict() for step in steps)]
    raw = [bytes(getattr(each, field, b"")) for each in stored for field in ("args", "result")]
    assert "hunter" not in f"{stored} {raw}".lower()
