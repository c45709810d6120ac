"""A timeout or a cancel stops the job and all that it started, and costs other jobs nothing."""

import pytest

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    each_shared_mode,
    outcomes,
    starts,
    wait_for_deaths,
    wait_for_start,
    write,
)
from tests.support.project import is_alive
from tests.support.waiting import wait_until

pytestmark = about_processes

STUBBORN = """
@both(timeout=0.5, tries=1)
def stubborn(name: str = "") -> str:
    started(name)
    if name == "reads":
        os.read(os.pipe()[0], 1)
    while name == "swallows":
        try:
            time.sleep(60)
        except BaseException:
            pass
    hold_the_interpreter(120)
"""


def test_jobs_that_resist_are_stopped_and_the_next_one_runs(project):
    jobs = write(project, STUBBORN)
    resisting = [jobs.stubborn.enqueue(how) for how in ("reads", "swallows", "holds")]
    normal = jobs.quick.enqueue("normal")
    project.worker(**LONG_LEASE)
    assert normal.result(90) == "normal"
    for handle in resisting:
        assert project.wait_for_state(handle, "failed").error.type == "TimeoutError"
        assert outcomes(handle) == ["timed_out"]
    assert not any(is_alive(start["pid"]) for start in starts(project)[:3])


PROLIFIC = """
def start_things(name):
    orphan = "setsid sleep 120 >/dev/null 2>&1 & echo $!"
    pids = [
        os.getpid(),  # for its thread
        subprocess.Popen(["sleep", "120"]).pid,
        subprocess.Popen(["sleep", "120"], start_new_session=True, env={}).pid,
        int(subprocess.check_output(orphan, shell=True)),
    ]
    threading.Thread(target=time.sleep, args=(120,)).start()
    mark("things", name=name, pids=pids)

@app.job(tries=1)
def prolific(name: str) -> None:
    start_things(name)
    try:
        hold("never")
    finally:
        mark("cleaned up")

if ASYNC:
    @app.job(tries=1)
    async def async_prolific(name: str) -> None:
        start_things(name)
        try:
            await ahold("never")
        finally:
            mark("cleaned up")
"""


@each_mode
def test_a_cancel_and_a_timeout_stop_subprocesses_and_threads(project, mode):
    prolific = mode.job(mode.write(project, PROLIFIC), "prolific")
    cancelled = prolific.enqueue("cancelled")
    first = project.worker(*mode.flags, "--max-jobs", "1", **LONG_LEASE)
    (things,) = project.wait_for_marks("things")
    cancelled.cancel()
    project.wait_for_state(cancelled, "cancelled")
    wait_for_deaths(things["pids"])
    assert outcomes(cancelled) == ["cancelled"]
    assert first.wait(30) == 0

    timed = prolific.enqueue("timed")
    project.worker(*mode.flags, "--timeout", "1.5", **LONG_LEASE)
    project.wait_for_state(timed, "failed")
    wait_for_deaths(project.marks("things")[1]["pids"])
    assert outcomes(timed) == ["timed_out"]
    assert len(project.marks("cleaned up")) == 2


@each_shared_mode
def test_a_bystander_of_a_kill_loses_no_try(project, mode):
    jobs = mode.write(project, STUBBORN)
    bystander = mode.job(jobs, "held").enqueue("bystander")
    project.worker(*mode.flags, "--tries", "1", **LONG_LEASE)
    wait_for_start(project, "bystander")
    culprit = mode.job(jobs, "stubborn").enqueue("holds")
    project.wait_for_state(culprit, "failed")
    wait_for_start(project, "bystander", 2)
    project.release("bystander")
    assert bystander.result(30) == "bystander 2"
    assert outcomes(culprit) == ["timed_out"]
    assert outcomes(bystander) == ["interrupted", "succeeded"]
    assert bystander.info().record.crashes == 0


POLITE = """
@app.job(timeout=0.5, tries=1)
async def polite() -> None:
    async def helper():
        try:
            await asyncio.sleep(120)
        finally:
            mark("helper cancelled")
    task = asyncio.create_task(helper())
    await asyncio.sleep(120)
"""


def test_an_async_timeout_cancels_the_jobs_tasks_and_spares_the_process(project):
    jobs = write(project, POLITE, with_async=True)
    bystander = jobs.async_held.enqueue("bystander")
    project.worker(**LONG_LEASE)
    wait_for_start(project, "bystander")
    polite = jobs.polite.enqueue()
    project.wait_for_state(polite, "failed")
    assert outcomes(polite) == ["timed_out"]
    assert project.marks("helper cancelled")
    project.release("bystander")
    assert bystander.result(30) == "bystander 1"


HELD_UP = """
@app.job(timeout=2, tries=1)
async def victim() -> str:
    blocker.enqueue() if current().attempt == 1 else None
    await ahold("victim")
    return "done"

@app.job(timeout=2, tries=1)
async def blocker() -> None:
    (HERE / "released-victim").touch()
    time.sleep(120)
"""


def test_a_job_whose_time_runs_out_behind_a_blocked_loop_loses_no_try(project):
    jobs = write(project, HELD_UP)
    victim = jobs.victim.enqueue()
    project.worker(**LONG_LEASE)
    assert victim.result(60) == "done"
    assert outcomes(victim) in (["interrupted", "succeeded"], ["succeeded"])
    (blocker,) = wait_until(lambda: jobs.app.jobs(state="failed"))
    assert blocker.name == jobs.blocker.name


LEFTOVER = """
@app.job
async def leaves_a_blocker() -> None:
    def block():
        mark("blocking")
        time.sleep(120)
    asyncio.get_running_loop().call_soon(block)
"""


def test_a_child_that_is_blocked_by_what_a_job_left_behind_is_replaced(project):
    jobs = write(project, LEFTOVER, with_async=True)
    jobs.leaves_a_blocker.enqueue()
    project.worker(**LONG_LEASE)
    project.wait_for_marks("blocking")
    handle = jobs.async_quick.enqueue("next")
    assert handle.result(60) == "next"
    assert outcomes(handle) == ["succeeded"]


@pytest.mark.parametrize(("fail_on_timeout", "runs"), [(False, 2), (True, 1)])
def test_a_timeout_spends_a_try(project, fail_on_timeout, runs):
    options = f"timeout=0.2, tries=2, backoff=0, fail_on_timeout={fail_on_timeout}"
    handle = write(project, f"@app.job({options})\ndef slow():\n    time.sleep(60)").slow.enqueue()
    project.worker(**LONG_LEASE)
    project.wait_for_state(handle, "failed")
    assert outcomes(handle) == ["timed_out"] * runs
