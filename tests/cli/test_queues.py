import signal
import sys

import pytest

from tests.support import staging
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")


def test_status_and_workers(shop, run):
    assert "No worker" in run("status").stdout
    assert run.json("workers") == []
    staging.fail(shop.app, shop.add.enqueue(1))
    shop.mail.enqueue()
    staging.lease(shop.app, queues=["mail"], running=1, slots=4)
    staging.lease(shop.app, id="dead", age=700)
    status = run.json("status")
    assert (status["counts"]["ready"], status["counts"]["failed"]) == (1, 1)
    default, mail = status["queues"]
    assert default["wait"] is None and mail["wait"] >= 0
    assert [worker["id"] for worker in run.json("workers")] == ["staged"]
    assert "1 worker, 1 of 4 slots" in run("status").stdout
    assert run("workers").stdout.splitlines()[1].split()[:3] == ["staged", "mail", "1/4"]


def test_status_watch_follows_changes_until_interrupted(shop, project):
    watcher = project.start(sys.executable, "-m", "jobkeel", "status", "--watch")
    wait_until(lambda: "No jobs" in watcher.output)
    shop.mail.enqueue()
    wait_until(lambda: "mail " in watcher.output)
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(30) == 0


def test_pause_and_resume(shop, run):
    run("pause", "a,b", "c")
    run("resume", "b")
    assert [q["name"] for q in run.json("status")["queues"] if q["paused"]] == ["a", "c"]
    run("pause")
    assert "All queues are paused" in run("resume", "a", code=1).stderr
    run("resume")
    assert not shop.app.paused().is_paused("a")
    run("pause", "", code=2)


@pytest.mark.backends("sqlite", "postgres")
def test_restart_lets_a_job_finish_and_brings_the_new_code(project, run):
    jobs = project.load_version("cli/apps/restarted", "old")
    assert "No worker" in run("restart").stdout
    worker = project.worker()
    first = jobs.version.enqueue()
    project.wait_for_marks("started")
    jobs = project.load_version("cli/apps/restarted", "new")
    assert "1 worker" in run("restart").stdout
    wait_until(lambda: all(each.stopping for each in jobs.app.workers()))
    second = jobs.version.enqueue()
    project.release("job")
    assert (first.result(30), second.result(30)) == ("old", "new")
    assert len(first.info().attempts) == 1 and worker.poll() is None


def test_batches(shop, run, project):
    assert run.json("batches") == []
    batch = shop.app.batch([shop.add.bind(n) for n in range(4)], name="[b]Sums").enqueue()
    staging.succeed(shop.app, batch.jobs()[0])
    row = run("batches").stdout.splitlines()[1]
    assert all(part in row for part in (batch.id, "[b]Sums", "25%", "1/4"))
    assert run.json("batches", batch.id[:-1])["pending"] == 3
    project.worker()
    assert "100%" in run("batches", batch.id, "--watch").stdout


def test_watching_a_broken_batch_is_trouble(shop, run):
    batch = shop.app.batch([shop.add.bind(1)]).enqueue()
    staging.fail(shop.app, batch.jobs()[0])
    assert run.json("batches", batch.id, "--watch", code=1)["failed"] == 1


def test_watching_finds_an_unfinished_batch_behind_newer_ones(shop, run, monkeypatch):
    old = shop.app.batch([shop.add.bind(1)]).enqueue(id="a")
    shop.app.batch([]).enqueue(id="b")
    get_batch = shop.app.get_batch

    def fail_once_it_is_watched(batch_id):
        staging.fail(shop.app, old.jobs()[0])
        return get_batch(batch_id)

    monkeypatch.setattr(shop.app, "get_batch", fail_once_it_is_watched)
    assert [each["id"] for each in run.json("batches", "--watch", "--limit", 1, code=1)] == ["a"]


def test_the_status_of_one_connection_leaves_out_the_workers_of_others(shop, run, tmp_path):
    shop.app.targets["other"] = f"sqlite:///{tmp_path}/other.db"
    staging.lease(shop.app)
    assert len(run.json("status")["workers"]) == 1
    assert run.json("status", "--connection", "other")["workers"] == []


def test_status_asks_for_no_worker_in_spawn_mode(shop, run):
    assert "jobkeel work" in run("status").stdout
    shop.app.spawn = True
    assert "jobkeel work" not in run("status").stdout


def test_schedules(shop, run):
    shop.app.schedule("0 3 * * *", shop.add.bind(5), tz="Asia/Tokyo", name="nightly")
    (listed,) = run.json("schedules")
    assert listed["next_run"].endswith("T18:00:00Z") and listed["last_run"] is None
    assert "Asia/Tokyo" in run("schedules").stdout
    job_id = run("schedules", "--run", "nightly").stdout.strip()
    assert shop.app.get(job_id).args == {"a": 5}
    assert "nightly" in run("schedules", "--run", "other", code=1).stderr
