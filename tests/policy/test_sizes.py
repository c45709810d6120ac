"""Work grows in step with a workflow or a set of schedules, and a large enqueue stays whole."""

import sys

import pytest

from jobkeel import App, StoreUnavailable
from jobkeel.policy import staging
from tests.support.policy import Bench


def calls_of(action):
    """How many functions it calls: a measure of work that no machine's speed changes."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def bytes_of_cells_written_by_a_chain(steps):
    bench, written = Bench(), []
    job, commit = bench.job(), bench.store.commit

    def measured(changes):
        written.extend(len(cell.value) for cell in changes.new_cells)
        commit(changes)

    bench.store.commit = measured
    chain = bench.app.chain(*map(job.bind, range(steps))).enqueue()
    assert [n for _ in range(steps) for n in bench.run()] == list(range(steps))
    assert bench.app.counts()["succeeded"] == len(chain.jobs()) == steps
    return sum(written)


def test_a_chain_writes_in_step_with_its_length():
    short, long = map(bytes_of_cells_written_by_a_chain, (250, 2000))
    assert long <= 1.25 * 8 * short


def test_defining_schedules_takes_work_in_step_with_their_number():
    def define(count):
        app = App("sync://")
        job = app.job(lambda n: None, name="job")
        return calls_of(lambda: [app.schedule("0 * * * *", job.bind(n)) for n in range(count)])

    few, many = define(250), define(2000)
    assert many <= 1.25 * 8 * few


class Died(BaseException):
    pass


@pytest.mark.parametrize("ending", [Died, StoreUnavailable])
@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize("last_commit", [1, 2, 3])
def test_a_staged_enqueue_is_whole_or_absent_wherever_its_producer_stops(
    bench, monkeypatch, last_commit, is_applied, ending
):
    monkeypatch.setattr(staging, "MOST_AT_ONCE", 10)
    monkeypatch.setattr(staging, "PIECE_SIZE", 10)
    job, commit, commits = bench.job(), bench.store.commit, []

    def failing(changes):
        commits.append(changes)
        if len(commits) < last_commit or (len(commits) == last_commit and is_applied):
            commit(changes)
        if len(commits) >= last_commit:
            raise ending("gone")

    is_accepted = last_commit > 1 or is_applied
    batch = bench.app.batch(map(job.bind, range(45)), then=job.bind(-1))
    with monkeypatch.context() as patch:
        patch.setattr(bench.store, "commit", failing)
        if ending is StoreUnavailable and is_accepted:
            batch.enqueue()  # it was accepted, so the caller must not be told to send it again
        else:
            with pytest.raises(ending):
                batch.enqueue()
    ran = bench.run()
    assert len(ran) < 45 and bench.run() == []  # the callback waits for the rest
    bench.wait(staging.PRODUCER_FIRST)
    ran += bench.run() + bench.run()
    if not is_accepted:
        assert bench.is_empty()
    else:
        assert ran == [*range(45), -1]
        assert not bench.store.scan_cells(staging.PIECE, 1)
