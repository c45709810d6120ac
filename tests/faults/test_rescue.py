"""The rules of leases, on real stores, with workers that exist only as records."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from jobkeel.errors import Conflict
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import leases, runs
from jobkeel.policy.retry import Retry
from jobkeel.policy.workers import WorkerRecord


def nothing() -> None: ...


class Ghost:
    """A worker that claims all that is ready, on a lease of the given length."""

    def __init__(self, app, name, lease=-1.0):
        self.connection, self.name = app.connection(), name
        self.renew(lease)
        store = self.connection.store
        quotas = {head.lane: 1000 for head in store.ready_heads()}
        self.claimed = store.claim(name, quotas, store.now() + 60)

    def renew(self, lease):
        record = WorkerRecord(id=self.name, host="", pid=0, started=0)
        self.connection.transact(partial(leases.renew, worker=record, lease=lease))

    def be_rescued(self):
        return self.connection.transact(partial(leases.rescue, worker_id=self.name), patience=60)

    def finish(self, records):
        """Whether the store took the outcomes."""

        def decide(unit):
            for record in records:
                runs.conclude(unit, record, Outcome(Ending.SUCCEEDED), Retry())

        try:
            self.connection.transact(decide, patience=0)
        except Conflict:
            return False
        return True


def test_jobs_that_finish_as_their_lease_runs_out_are_rescued_or_finished_but_never_both(app):
    call, finished = app.job(nothing).bind(), set()
    for turn in range(10):
        ids = {handle.id for handle in app.enqueue_many([call] * 100)}
        ghost, under_way = Ghost(app, f"worker-{turn}"), threading.Event()

        def rescue(ghost=ghost, under_way=under_way):
            under_way.wait()
            return {job.id for job in ghost.be_rescued()}

        with ThreadPoolExecutor(1) as rescuer:
            rescuing = rescuer.submit(rescue)
            for step in range(10):
                if step == turn:
                    under_way.set()
                if ghost.finish(part := ghost.claimed[step::10]):
                    finished |= {job.id for job in part}
        assert rescuing.result() == ids - finished
        app.cancel_all()
    for info in app.jobs(limit=None):
        expected = ("succeeded", "succeeded") if info.id in finished else ("cancelled", "lost")
        assert (info.state, *(attempt.outcome for attempt in info.attempts)) == expected


def test_a_renewal_between_a_rescues_look_and_its_write_wins(app):
    handle = app.job(nothing).enqueue()
    ghost, looks = Ghost(app, "late"), []

    def decide(unit):
        looks.append(len(leases.rescue(unit, "late")))
        ghost.renew(60)

    app.connection().transact(decide)
    assert looks == [1, 0]
    assert ghost.finish(ghost.claimed)
    assert [attempt.outcome for attempt in handle.info().attempts] == ["succeeded"]


def test_a_result_between_a_rescues_look_and_its_write_stays(app):
    job = app.job(nothing)
    finishing, lost = job.enqueue(), job.enqueue()
    ghost, looks, ended = Ghost(app, "late"), [], []

    def decide(unit):
        looks.append(len(leases.rescue(unit, "late")))
        if not ended:
            assert ghost.finish([each for each in ghost.claimed if each.id == finishing.id])
            ended.append(finishing.info().to_dict())

    app.connection().transact(decide)
    assert [finishing.info().to_dict()] == ended
    assert looks == [2, 1]
    assert (finishing.info().state, lost.info().state) == ("succeeded", "ready")


def test_a_stale_result_is_refused_even_when_the_same_worker_has_the_job_again(app):
    handle = app.job(nothing).enqueue()
    before = Ghost(app, "same")
    before.be_rescued()
    after = Ghost(app, "same", 60)
    assert not before.finish(before.claimed)
    assert handle.info().state == "running"
    assert after.finish(after.claimed)
    ended = handle.info().to_dict()
    assert not before.finish(before.claimed)
    assert handle.info().to_dict() == ended


@pytest.mark.backends("sqlite")
def test_a_job_that_is_only_ever_lost_in_company_never_fails(app):
    job = app.job(nothing)
    innocent = job.enqueue()
    for turn in range(10):
        company = job.enqueue()
        Ghost(app, f"worker-{turn}").be_rescued()
        company.cancel()
    assert innocent.info().state == "ready"
    assert leases.needs_whole_worker(innocent.info().record)
    Ghost(app, "alone").be_rescued()
    assert innocent.info().error.type == "Crashed"
