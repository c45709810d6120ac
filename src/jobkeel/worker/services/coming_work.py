"""Whether a worker that stops when the queues are empty should stay a little longer."""

from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, NO_LIMIT, Query
from jobkeel.model.lanes import READY_PREFIX, SCHEDULED, lanes_of_queue
from jobkeel.model.records import State
from jobkeel.policy import gates, groups, operations, staging
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.workers import WORKER, WorkerRecord
from jobkeel.worker.services.threads import Services

GATE_LINGER = 60.0  # a job that a limit holds back this briefly still counts as work to do


def is_work_coming(services: Services, began: float) -> bool:
    """Whether jobs will soon become ready, as after a rescue, a limit's wait or a short delay.

    Ask this before looking for ready jobs. In the other order, a job that became ready between the
    two would be missed by both.
    """
    store, worker = services.store, services.worker
    now, linger = services.connection.clock.now(), worker.options.linger
    for cell in store.scan_cells(WORKER, NO_LIMIT):
        other = cell_value(cell, WorkerRecord)
        # A worker that has not renewed since this one began may be dead, with jobs to rescue.
        is_doubtful = other.renewed < began or other.expires < now
        held = Query(states=(State.RUNNING,), worker=other.id, limit=1)
        if is_doubtful and other.id != worker.worker_id and store.search(held):
            return True
    soon = now + max(linger, GATE_LINGER)
    if store.due_cells(soon, 1, [gates.RECHECK, groups.COUNTS, staging.STAGED]):
        return True
    if any(gates.may_move_jobs(cell, now) for cell in store.due_cells(soon, CHUNK, [gates.GATE])):
        return True
    if _has_jobs_after_a_pause(services, soon):
        return True
    is_soon = any(head.rank <= now + linger for head in store.heads(1, [SCHEDULED]))
    return is_soon or bool(store.due_cells(now, 1, TIMED))


def _has_jobs_after_a_pause(services: Services, by: float) -> bool:
    """Whether a timed pause ends by then, on a queue of this worker's that has ready jobs."""
    ends, own = operations.control(services.connection.unit_of_work()).until, services.queues
    ending = [queue for queue, until in ends.items() if until <= by]
    if own:
        ending = [queue for queue in own if queue in ending or "" in ending]
    prefixes = [lanes_of_queue(queue) if queue else READY_PREFIX for queue in ending]
    return any(services.store.ready_heads(prefix, limit=1) for prefix in prefixes)
