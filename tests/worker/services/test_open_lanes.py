"""However unevenly jobs are spread over queues, a claim is large, and in order of arrival."""

import random
from types import SimpleNamespace

import pytest

from jobkeel import App
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.worker.services.choice import QueueOrder, choose
from jobkeel.worker.services.open_lanes import OpenLanes
from jobkeel.worker.shared.pool import Room
from jobkeel.worker.shared.worker_state import Served

JOBS, QUEUES, SIZE = 3000, 300, 1000
SPREADS = {
    "behind a busy one": lambda number, chance: max(0, number - (JOBS - QUEUES)),
    "among a busy one": lambda _, chance: chance.randrange(QUEUES) * (chance.random() < 0.1),
    "a few busy ones": lambda _, chance: int(QUEUES ** chance.random()),
    "even": lambda number, _: number % QUEUES,
}


def open_lanes(app):
    stats, connection = SimpleNamespace(mean_run_time=0.0), app.connection()
    worker = SimpleNamespace(served=lambda lane: Served(lane.queue, "pool", stats, ""))
    services = SimpleNamespace(worker=worker, queues=(), connection=connection)
    services.store = connection.store
    return OpenLanes(services)


@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_a_claim_from_many_queues_is_large_and_in_order(spread, tmp_path):
    app, chance = App(f"sqlite:///{tmp_path}/jobs.db"), random.Random(1)
    queues = [f"q{spread(number, chance)}" for number in range(JOBS)]
    app.enqueue_many(app.call("job").with_options(queue=queue) for queue in queues)
    lanes = open_lanes(app)
    lanes.read()
    depths, positions = lanes.positions(lanes.heads.groups(), SIZE)
    app.close()
    order = QueueOrder((), ()).merge(positions)
    chosen = choose(order, Room(2, 2, 0), SIZE, depths, lanes.of(positions))
    assert len(chosen) >= SIZE // 2
    assert [parse_ready_lane(lane).queue for lane in chosen] == queues[: len(chosen)]
