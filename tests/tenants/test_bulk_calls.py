"""What may befall a bulk call, and the jobs beside it."""

from types import SimpleNamespace

import pytest

from jobkeel import current
from jobkeel.model.lanes import READY_PREFIX
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending
from jobkeel.policy import bulk
from jobkeel.worker.services.bulk_calls import FillingCalls


@pytest.mark.backends("sqlite")
def test_cancels_timeouts_large_items_and_calls_that_still_fill(project):
    jobs = project.load("tenants/apps/calls")
    app = jobs.app
    app.enqueue_many(job.bind(n) for job in (jobs.rare, jobs.keyed) for n in range(250))
    behind = jobs.plain.enqueue()
    first, doomed, last = app.enqueue_many(map(jobs.held.bind, ["first", "doomed", "last"]))
    stuck, *quick = app.enqueue_many(map(jobs.slow.bind, [-1, 1, 2, 3, 4]))
    large = [jobs.lengths.bind("x" * size) for size in (1, 200_000, 200_001)]
    large = app.enqueue_many(large)
    worker = project.worker()

    assert behind.result(30) == "done"
    project.wait_for_marks("held")
    doomed.cancel()
    project.wait_for_state(doomed, "cancelled")
    jobs.held.enqueue("fills the call")
    assert (first.result(30), last.result(30)) == ("first", "last")

    assert "timed out" in project.wait_for_state(stuck, "failed").error
    assert [each.result(30) for each in quick] == [1, 2, 3, 4]
    assert {len(each.info().attempts) for each in (stuck, *quick)} == {1}
    splits = [line for line in worker.output.splitlines() if "  split  " in line]
    assert len(splits) == 2 and all("TimeoutError: timed out" in line for line in splits)

    assert [each.result(30) for each in large] == [1, 200_000, 200_001]
    assert not project.marks("rare")


def test_a_calls_wait_counts_from_its_first_items_arrival(bench):
    def store(numbers: list[int]) -> None: ...

    bench.app.bulk(size=10, wait=60)(store).enqueue(1)
    connection = bench.app.connection()
    [head] = connection.store.ready_heads(READY_PREFIX)
    served = {head.lane: SimpleNamespace(call_size=10, call_wait=60)}
    assert FillingCalls(connection).calls_ready(served) == {head.lane: 0}
    bench.wait(61)
    assert FillingCalls(connection).calls_ready(served) == {head.lane: 1}


def test_one_items_unknown_field_is_not_put_on_the_others():
    outcomes = bulk.outcomes(Outcome(Ending.RETURNED, unknown_fields=("docs.new",)), 4)
    assert [(each.unknown_fields, each.bulk_size) for each in outcomes] == [((), 2)] * 4


def test_items_go_on_in_their_own_workflows_and_cannot_add_to_them(kit):
    app, queue = kit
    calls = []

    @app.bulk(size=10)
    def double(numbers: list[int]) -> list[int]:
        calls.append(numbers)
        if numbers == [0]:
            current().chain.append(after.bind())
        return [2 * number for number in numbers]

    @app.job
    def after() -> None:
        calls.append(current().previous)

    app.chain(double.bind(1), after.bind()).enqueue()
    app.chain(double.bind(2), after.bind()).enqueue()
    app.batch([double.bind(3), double.bind(4)]).enqueue()
    queue.drain()
    assert calls == [[1, 2, 3, 4], 2, 4]
    app.chain(double.bind(0), after.bind()).enqueue()
    queue.drain()
    [failed] = app.jobs(state="failed")
    assert "cannot add to a chain" in failed.error
