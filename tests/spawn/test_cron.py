"""A cron line covers crashes and later jobs, and its copies do not pile up."""

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
IN_HAND = "have the jobs in hand"


def test_in_spawn_mode_a_copy_leaves_a_live_worker_alone_and_covers_a_crash(site):
    jobs = site.load("spawn/apps/life")
    handle = jobs.held.enqueue("a")
    site.wait_for_marks("start")
    copy = site.command("work", "--stop-when-empty")
    assert (copy.returncode, IN_HAND in copy.stdout) == (0, True)
    site.spawned()[0].kill()
    site.wait_for_exit()
    cron = site.worker("--stop-when-empty", JOBKEEL_APP=f"{site.module_name}:app")
    assert site.wait_for_marks("start", 2)[1]["worker"] == cron.pid
    soon = jobs.held.bind("a").enqueue(delay=300)
    assert IN_HAND in site.command("work", "--stop-when-empty").stdout
    assert not site.spawned()
    site.release("a")
    assert cron.wait(30) == 0
    assert handle.info().state == "succeeded"
    # The enqueue counted on the cron copy, so that copy has left the job to a spawned worker.
    wait_until(lambda: site.started == 2)
    assert soon.info().state == "scheduled"


def test_no_worker_is_spawned_beside_a_resident_one(site):
    jobs = site.load("spawn/apps/life")
    resident = site.worker(JOBKEEL_APP=f"{site.module_name}:app")
    wait_until(jobs.app.workers)
    jobs.held.enqueue("a")
    assert site.wait_for_marks("start")[0]["worker"] == resident.pid
    assert (site.spawned(), site.started) == ([], 0)


def test_without_spawn_mode_copies_share_the_work_up_to_a_bound(project):
    jobs = project.load("spawn/apps/life")
    jobs.app.enqueue_many(jobs.held.bind("a") for _ in range(3))
    copies = [project.worker("--stop-when-empty") for _ in range(2)]
    project.wait_for_marks("start", 2)
    third = project.cli("work", "--stop-when-empty", "--max-copies", 2)
    assert (third.returncode, IN_HAND in third.stdout) == (0, True)
    other_queue = project.cli("work", "--stop-when-empty", "--max-copies", 1, "--queue", "mail")
    assert "Stopped (empty)" in other_queue.stdout
    project.release("a")
    assert [copy.wait(30) for copy in copies] == [0, 0]
    assert jobs.app.counts()["succeeded"] == 3
