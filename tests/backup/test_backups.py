import gzip
import itertools
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from jobkeel import App
from jobkeel.backup import restoring
from jobkeel.backup.archive import BackupError
from jobkeel.backup.restoring import restore
from jobkeel.backup.saving import save
from jobkeel.errors import StoreUnavailable, WrongState
from jobkeel.model.changes import Cell
from jobkeel.model.records import UNFINISHED
from jobkeel.policy import batches, operations, timers
from jobkeel.stores.urls import open_store
from tests.support import staging
from tests.support.backends import STORES, chosen, open_backend
from tests.support.commands import Commands
from tests.support.project import Project
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "jobs.backup"


@pytest.fixture
def source(tmp_path):
    with closing(App(f"sqlite:///{tmp_path}/source.db")) as app:
        yield app


def noop(app):
    return app.registry["noop"].bind()


def listing(app):
    return [job.to_dict() for job in app.jobs(limit=None)]


def contents(app):
    return [
        item.key if isinstance(item, Cell) else item.id
        for item in app.connection().store.snapshot()
    ]


@pytest.mark.backends(*STORES)
def test_a_backup_under_load_is_finished_in_each_other_store(project, backend, file, tmp_path):
    jobs, stop = project.load("backup/apps/steps"), threading.Event()
    held = jobs.app.enqueue_many([jobs.single.bind()] * 3)

    def produce():
        for number in range(300):
            chain = jobs.app.chain(*[jobs.step.bind(1)] * 3)
            jobs.app.batch([chain] * 4, then=jobs.step.bind(-1)).enqueue(id=f"batch-{number}")
            if stop.wait(0.01):
                return

    worker = project.worker("--processes", "2", "--quiet")
    project.wait_for_state(held[0], "running")
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        wait_until(lambda: jobs.app.counts()["succeeded"] > 40)
        Commands(project)("backup", file)
    finally:
        stop.set()
        producer.join()
    worker.crash()

    for name in chosen(STORES.keys() - {backend.name}):
        (folder := tmp_path / name).mkdir()
        with open_backend(name, folder) as other, closing(Project(folder, other)) as target:
            finish_restored(target, file, held)


def finish_restored(target, file, held):
    app = target.load("backup/apps/steps").app
    Commands(target)("restore", file)
    assert app.workers() == [] and app.counts()["running"] == 0
    first, *behind = [app.get(handle.id).state for handle in held]
    assert first == "ready" and set(behind) <= {"ready", "waiting"}
    target.release("single")
    target.worker("--processes", "2", "--quiet")
    wait_until(lambda: not app.jobs(state=UNFINISHED, limit=1), 90)
    batches, found = app.batches(1000), app.jobs(limit=None)
    assert batches and all((b.finished, b.succeeded, b.total) == (True, 12, 12) for b in batches)
    assert all(job.state == "succeeded" and len(job.attempts) == 1 for job in found)
    results = sorted(job.result for job in found if job.name == "step")
    assert results == sorted([-1, *[1, 2, 3] * 4] * len(batches))
    # No permit was lost or made up, so the limit still lets exactly one through.
    runs = [app.get(handle.id).attempts[0] for handle in held]
    assert all(one.finished <= other.started for one, other in itertools.pairwise(runs))
    (target.folder / "released-single").unlink()
    again = app.enqueue_many([app.registry["single"].bind()] * 2)
    wait_until(lambda: [handle.info().state for handle in again] == ["running", "waiting"])


def test_jobs_keep_their_order_and_all_that_they_show_and_listeners_stay_quiet(source, app, file):
    for number, finish in enumerate([staging.fail, None, staging.succeed, None, staging.fail]):
        handle = noop(source).enqueue(id=f"z{-number}", queue=f"q{number}", tags=['é\\"'])
        if finish:
            finish(source, handle)
    source.pause("q1")
    source.restart()
    heard = []
    for kind in ("enqueued", "failed", "succeeded"):
        app.on(kind)(heard.append)
    save(source.connections(), file)
    assert restore(app.connections(), file) == {"default": 5}
    assert listing(app) == listing(source) and heard == []
    assert operations.control(app.connection().unit_of_work()) == operations.Control({"q1"})


def test_cancels_that_were_under_way_are_completed(source, app, file, monkeypatch):
    monkeypatch.setattr(batches, "CHUNK", 2)
    running = staging.start(source, noop(source).enqueue())
    running.cancel()
    batch = source.batch([noop(source)] * 9).enqueue()
    source.connection().transact(lambda unit: operations.cancel_batch(unit, batch.id))
    assert batch.info().pending == 7
    # The target's serials are then all above the one at which the cancel stood.
    app.enqueue_many([noop(app)] * 20)
    app.forget_all(state="ready")
    save(source.connections(), file)
    restore(app.connections(), file)
    for _ in range(5):
        app.connection().transact(lambda unit: timers.fire_timers(unit, [f"batch:{batch.id}"]))
    assert app.get(running.id).state == "cancelled"
    assert app.get_batch(batch.id).cancelled == 9


def damaged(data):
    lines = gzip.decompress(data).splitlines(keepends=True)
    yield from (data[:size] for size in (0, 5, 60, len(data) // 2, len(data) - 8, len(data) - 1))
    yield data[:-40] + bytes([data[-40] ^ 1]) + data[-39:]
    yield data + b"more"
    yield gzip.compress(b"".join(lines[:-1]))
    yield gzip.compress(b"".join(lines[:5] + lines[6:]))
    yield b"SQLite format 3\0"


def test_a_damaged_or_newer_file_changes_nothing(source, project, file):
    source.enqueue_many([noop(source)] * 1500)
    save(source.connections(), file)
    data, run = file.read_bytes(), Commands(project)
    project.load("support/apps/empty")
    for variant in damaged(data):
        file.write_bytes(variant)
        assert "cut short" in run("restore", file, code=1).stderr
    file.write_bytes(gzip.compress(gzip.decompress(data).replace(b'"format":', b'"format":9', 1)))
    assert "Upgrade" in run("restore", file, code=1).stderr
    assert "No such file" in run("restore", f"{file}.gone", code=1).stderr
    assert contents(project.app) == []


def test_a_store_that_is_not_empty_is_refused_even_after_the_same_restore(source, app, file):
    staging.succeed(source, noop(source).enqueue())
    save(source.connections(), file)
    restore(app.connections(), file)
    before = contents(app)
    with pytest.raises(BackupError, match="not empty"):
        restore(app.connections(), file)
    assert contents(app) == before
    app.forget_all()
    restore(app.connections(), file)
    assert listing(app) == listing(source)


def test_the_file_is_private_and_is_replaced_whole_or_not_at_all(source, file, monkeypatch):
    noop(source).enqueue()
    save(source.connections(), file)
    file.chmod(0o644)
    save(source.connections(), file)
    assert file.stat().st_mode & 0o777 == 0o600
    before, store = (file.read_bytes(), set(file.parent.iterdir())), source.connection().store

    def cut_off(snapshot=store.snapshot):
        yield from snapshot()
        raise StoreUnavailable("cut off")

    monkeypatch.setattr(store, "snapshot", cut_off)
    with pytest.raises(StoreUnavailable):
        save(source.connections(), file)
    assert (file.read_bytes(), set(file.parent.iterdir())) == before


def test_a_backup_replaces_only_a_backup(source, file, tmp_path):
    file.write_text("precious")
    for path in (file, tmp_path, tmp_path / "no" / "folder"):
        with pytest.raises(BackupError, match=r"not a backup|No such file"):
            save(source.connections(), path)
    assert file.read_text() == "precious"


def two_stores(folder, name):
    return App(
        f"sqlite:///{folder}/{name}.db", connections={"b": f"sqlite:///{folder}/{name}-b.db"}
    )


def test_connections_are_matched_by_name(tmp_path, app, file):
    with closing(two_stores(tmp_path, "old")) as old:
        near, _ = noop(old).enqueue(), noop(old).enqueue(connection="b")
        save(old.connections(), file)
    with pytest.raises(BackupError, match="'b'"):
        restore(app.connections(), file)
    assert contents(app) == []
    restore(app.connections(), file, "default")
    assert [job.id for job in app.jobs()] == [near.id]


def test_a_restore_that_dies_at_any_commit_goes_on_from_there(tmp_path, file, monkeypatch):
    monkeypatch.setattr(restoring, "CHUNK", 3)
    with closing(two_stores(tmp_path, "old")) as old:
        for name in old.targets:
            batch = old.batch([noop(old)] * 4).enqueue(connection=name)
            staging.start(old, batch.jobs()[0])
        save(old.connections(), file)
        expected = [(job.id, job.connection, "ready") for job in old.jobs()]
    for last in itertools.count(1):
        with closing(two_stores(tmp_path, last)) as new:
            with monkeypatch.context() as patch:
                patch.setattr(type(new.connection().store), "commit", dying(new, last))
                try:
                    restore(new.connections(), file)
                    break
                except StoreUnavailable:
                    pass
            unfinished = [c for c in new.connections() if operations.is_restoring(c.unit_of_work())]
            assert all(new.paused(each.name).all_paused for each in unfinished)
            if unfinished:
                restore(new.connections(), file)
            assert [(job.id, job.connection, job.state) for job in new.jobs()] == expected
            assert not new.paused().all_paused
    assert last > 8


def dying(app, last):
    commit, counter = type(app.connection().store).commit, itertools.count(1)

    def commit_then_die(store, changes):
        commit(store, changes)
        if next(counter) == last:
            raise StoreUnavailable("the reply was lost")

    return commit_then_die


def test_an_unfinished_restore_is_reported_and_guarded(source, project, file, monkeypatch):
    noop(source).enqueue()
    save(source.connections(), file)
    save(source.connections(), other := Path(f"{file}.2"))
    app, run = project.load("support/apps/empty").app, Commands(project)
    with monkeypatch.context() as patch:
        patch.setattr(type(app.connection().store), "commit", dying(app, 2))
        run("restore", file, code=1)
    for words in (["resume"], ["doctor"], ["backup", f"{file}.3"], ["restore", other]):
        assert "again with the same file" in run(*words, code=1).output
    with pytest.raises(WrongState, match="again with the same file"):
        app.resume()
    assert app.paused().all_paused
    assert "Restored 1 job" in run("restore", file).stdout


@pytest.mark.parametrize(("count", "size"), [(3000, 20_000), (100, 900_000)])
def test_memory_stays_flat(source, app, file, count, size):
    @source.job
    def large(text: str): ...

    source.enqueue_many([large.bind("x" * size)] * count)
    tracemalloc.start()
    try:
        save(source.connections(), file)
        restore(app.connections(), file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert app.counts()["ready"] == count
    assert peak < 30e6  # at most half of the jobs' size


def test_stores_that_are_described_alike_are_each_saved(tmp_path, file):
    def with_own_stores(name):
        near, far = (open_store(f"sqlite:///{tmp_path}/{name}.db", prefix) for prefix in "ab")
        return closing(App(near, connections={"far": far}))

    with with_own_stores("old") as old, with_own_stores("new") as new:
        old.migrate()
        new.migrate()
        ids = [noop(old).enqueue(connection=name).id for name in old.targets]
        assert save(old.connections(), file) == {"default": 1, "far": 1}
        restore(new.connections(), file)
        assert [new.get(job_id).connection for job_id in ids] == ["default", "far"]
