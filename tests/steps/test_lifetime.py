"""What a job has saved lives as long as the job: in backups, pruning and erasing."""

from contextlib import closing
from decimal import Decimal

import pytest

from jobkeel.backup.restoring import restore
from jobkeel.backup.saving import save
from jobkeel.model import entries
from jobkeel.model.ids import digest
from jobkeel.policy import journals
from tests.client.test_erase import GONE, KEPT, holders
from tests.support.backends import STORES, chosen, open_backend
from tests.support.project import Project
from tests.support.waiting import wait_until


@pytest.mark.backends("sqlite")
def test_waiting_jobs_go_on_after_a_restore_and_are_pruned_whole(project, tmp_path):
    jobs, file = project.load("steps/apps/approvals"), tmp_path / "jobs.backup"
    text = "large" * 2000
    quote, listen = jobs.quote.enqueue(text), jobs.listen.enqueue(2)
    family = jobs.family.enqueue("asleep", 1)
    listen.signal("number", 1)
    worker = project.worker()
    wait_until(lambda: (c := jobs.app.counts())["waiting"] == 4 and c["succeeded"] == 2)
    wait_until(lambda: "price" in (quote.info().waiting_for or ""))
    worker.terminate()
    worker.wait(30)
    quote.signal("price", Decimal("1.50"))
    asleep = jobs.app.jobs(parent=family.id, state="waiting")[0]
    save(jobs.app.connections(), file)

    name = chosen(STORES)[-1]
    (folder := tmp_path / name).mkdir(exist_ok=True)
    with open_backend(name, folder) as other, closing(Project(folder, other)) as target:
        target.module_name = project.module_name
        target.environment["JOBKEEL_APP"] = project.environment["JOBKEEL_APP"]
        app = target.load("steps/apps/approvals").app
        restore(app.connections(), file)
        target.worker()
        app.signal(listen.id, "number", 2)
        assert target.wait_for_state(quote, "succeeded").result == f"{text}: 1.50"
        assert target.wait_for_state(listen, "succeeded").result == [1, 2]
        assert target.marks("prepared") == []
        assert app.get(asleep.id).waiting_for == asleep.waiting_for
        app.cancel(family.id)
        target.wait_for_state(asleep, "cancelled")
        assert app.prune(older_than=0) == 6
        assert holders(app, entries.ENTRY) == holders(app, "largelarge") == []


@pytest.mark.backends("sqlite", "postgres", "redis")
def test_erasing_leaves_no_step_signal_child_or_result(project, monkeypatch):
    monkeypatch.setattr(journals, "CHUNK", 8)  # so that 50 steps take several commits to delete
    jobs = project.load("steps/apps/approvals")
    app, worker = jobs.app, project.worker("--quiet")
    directory = jobs.directory.enqueue()
    family = jobs.family.bind("a secret" + "x" * 6000, 2).enqueue(tags=["gone"])
    long = jobs.quote.bind("a secret", 50).enqueue(id="long")
    kept = jobs.quote.enqueue(KEPT)
    wait_until(lambda: sum("signal" in (job.waiting_for or "") for job in app.jobs()) == 3, 60)
    wait_until(lambda: any("sleep" in (job.waiting_for or "") for job in app.jobs()))
    worker.terminate()
    worker.wait(30)
    long.signal("unasked", "a secret")

    assert app.erase(args={"depth": 2}) == 5
    assert app.erase(args={"steps": 50}) == 2
    assert holders(app, "a secret") == holders(app, family.id) == []
    assert len(holders(app, entries.ENTRY)) < 20

    before = holders(app, KEPT)
    assert app.erase(text=GONE) == 3
    assert (holders(app, GONE), holders(app, KEPT)) == ([], before)
    project.worker()
    directory.signal("go", True), kept.signal("price", 1)
    assert kept.result(30) == f"{KEPT}: 1"
    wait_until(lambda: directory.info().error)
    assert "was deleted before it gave a result" in directory.info().error.message


@pytest.mark.backends("sqlite")
def test_erasing_leaves_no_digest_of_a_signal(app):
    def digests_of(value):
        return holders(app, digest(f'"{value}"'))

    gone, kept = (app.call("noop").enqueue(tags=[tag]) for tag in ("gone", "kept"))
    gone.signal("pin", "0000")  # it has no key, and so needs no digest
    app.signal(gone.id, "pin", "1111", key="once")
    app.signal(kept.id, "pin", "2222", key="once")
    assert [len(digests_of(value)) for value in ("0000", "1111", "2222")] == [0, 1, 1]
    assert app.erase(tag="gone") == 1
    assert (digests_of("1111"), holders(app, gone.id)) == ([], [])
    assert len(digests_of("2222")) == 1
