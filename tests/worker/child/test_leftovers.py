"""The next job starts clean, whatever the last one did to their process."""

import pytest

pytestmark = pytest.mark.backends("sqlite")
LAZY = """
import os, socket, sys
os.environ["FROM_IMPORT"] = "kept"
sys.path.append("/from-import")
socket.setdefaulttimeout(77)
"""


def run(job, *args):
    return job.enqueue(*args).result(timeout=30)


@pytest.mark.parametrize("threads", [1, 2])
def test_what_a_job_changes_is_undone(project, threads):
    jobs = project.load("worker/child/apps/untidy")
    project.worker("--threads", threads)
    for look, litter in ((jobs.look, jobs.litter), (jobs.alook, jobs.alitter)):
        clean = run(look)
        assert clean["decimal"] == "20"
        run(litter)
        assert [run(look) for _ in range(threads)] == [clean] * threads

    clean = run(jobs.look)
    for how in ("unset", "closed"):
        run(jobs.leave_loop, how)
        assert [run(jobs.look) for _ in range(threads)] == [clean] * threads

    (project.folder / "lazy.py").write_text(LAZY)
    run(jobs.set_up)
    after = run(jobs.look)
    assert "FROM_IMPORT" in after["environment"]
    assert "FROM_PROVIDER" in after["environment"]
    assert "FROM_JOB" not in after["environment"]
    assert "/from-import" in after["lists"]
    assert "/from-job" not in after["lists"]
    assert after["socket"] == "77.0"

    run(jobs.patch)
    assert not run(jobs.is_patched)

    # Without privileges this cannot be undone, and the child is replaced.
    usual = run(jobs.priority)
    run(jobs.lower_priority)
    assert [run(jobs.priority) for _ in range(threads)] == [usual] * threads


def test_a_task_that_is_left_on_a_kept_loop_does_not_reach_the_next_job(project):
    jobs = project.load("worker/child/apps/untidy")
    project.worker()
    assert [run(jobs.use_loop, leave) for leave in (False, False, True, False)] == [0] * 4


def test_the_quick_check_reads_every_part_that_has_no_setter(project):
    jobs = project.load("worker/child/apps/untidy")
    project.worker()
    assert run(jobs.glance_agrees_with_the_parts)


def test_in_a_shared_process_a_change_lasts_as_long_as_its_job(project):
    jobs = project.load("worker/child/apps/untidy")
    project.worker("--threads", 2)
    keepers = [jobs.keep_variable.enqueue(), jobs.akeep_variable.enqueue()]
    project.wait_for_marks("holding", 2)
    for wander, look in ((jobs.wander, jobs.look), (jobs.awander, jobs.alook)):
        run(wander)
        assert run(look)["folder"] == str(project.folder)
    project.release("variable")
    assert [keeper.result(timeout=30) for keeper in keepers] == ["still here"] * 2
    assert "MINE" not in run(jobs.look)["environment"] + run(jobs.alook)["environment"]
