"""Two services whose steps may take long, and so are kept apart from upkeep's rounds."""

from functools import partial

from jobkeel.errors import Conflict
from jobkeel.model.changes import CHUNK
from jobkeel.policy import retention, timers
from jobkeel.policy.submission import DEFERRED
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.threads import Services

MOST_DEFERRED = 200  # in one commit
HOUSEKEEPING_INTERVAL = 3.0


def submit_deferred(services: Services) -> None:
    """Submit the jobs that callers' transactions left to a worker. One may wait for a lock."""
    services.state.to_submit.wait()
    services.state.to_submit.clear()
    if services.closing.is_set():
        return
    now, transact = services.connection.clock.now(), services.connection.transact
    keys = [cell.key for cell in services.store.due_cells(now, MOST_DEFERRED, [DEFERRED])]
    try:
        transact(partial(timers.fire_timers, keys=keys), patience=0)
    except Conflict:
        for key in keys:
            with services.surviving("upkeep"):
                transact(partial(timers.fire_timers, keys=[key]), patience=0)


def keep_house(services: Services) -> None:
    """Delete the jobs whose retention has ended, and let the store tidy itself."""

    def prune(unit: UnitOfWork) -> int:
        expired = services.store.expired(unit.now, CHUNK)
        retention.prune(unit, expired)
        return len(expired)

    pruned = services.connection.transact(prune)
    services.store.tidy()
    services.closing.wait(0.01 if pruned == CHUNK else HOUSEKEEPING_INTERVAL)
