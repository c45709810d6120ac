"""What an operator can do to stored jobs and to the workers."""

from msgspec import Struct

from jobkeel.errors import BatchNotFound, WrongState
from jobkeel.model.records import BROKEN, FINISHED, Record, State
from jobkeel.policy import groups, journals, keys, lifecycle
from jobkeel.policy.unit_of_work import UnitOfWork

CONTROL, RESTORE = "control", "restore"
RESTORE_AGAIN = "If it has stopped, run the restore again with the same file."


class Control(Struct, omit_defaults=True):
    """Standing orders to all workers."""

    paused: set[str] = set()
    all_paused: bool = False
    restarts: int = 0
    restarted: float = 0.0  # when the latest restart was ordered
    until: dict[str, float] = {}  # the ends of timed pauses, by queue. "" stands for all

    def is_paused(self, queue: str) -> bool:
        return self.all_paused or queue in self.paused


class RestoreMarker(Struct):
    backup: str
    loaded: int = 0  # how many of the connection's entries are in
    orders: Control | None = None  # the pauses that the backup holds
    cancelling: list[str] = []  # groups that were busy, such as with a cancel
    done: bool = False


def is_restoring(unit: UnitOfWork) -> bool:
    marker = unit.cell(RESTORE, RestoreMarker)
    return marker is not None and not marker.done


def control(unit: UnitOfWork) -> Control:
    orders = unit.cell(CONTROL, Control) or Control()
    for queue in [queue for queue, until in orders.until.items() if until <= unit.now]:
        del orders.until[queue]
        orders.paused.discard(queue)
        orders.all_paused = orders.all_paused and bool(queue)
    return orders


def _edit_control(unit: UnitOfWork) -> Control:
    orders = control(unit)
    unit.save_cell(CONTROL, orders)
    unit.hints = True
    return orders


def pause(unit: UnitOfWork, queue: str | None, seconds: float | None = None) -> None:
    """A pause never shortens an earlier one."""
    orders = _edit_control(unit)
    was_paused = orders.all_paused if queue is None else queue in orders.paused
    if seconds is None:
        orders.until.pop(queue or "", None)
    elif not was_paused or (queue or "") in orders.until:
        orders.until[queue or ""] = max(unit.now + seconds, orders.until.get(queue or "", 0.0))
    if queue is None:
        orders.all_paused = True
    else:
        orders.paused.add(queue)


def _edit_to_resume(unit: UnitOfWork) -> Control:
    if is_restoring(unit):
        raise WrongState(f"A restore has not finished, so the queues stay paused. {RESTORE_AGAIN}")
    return _edit_control(unit)


def end_pause_of_all(unit: UnitOfWork) -> None:
    """Queues that were paused on their own stay paused."""
    orders = _edit_to_resume(unit)
    orders.all_paused = False
    orders.until.pop("", None)


def resume(unit: UnitOfWork, queue: str | None) -> None:
    orders = _edit_to_resume(unit)
    if queue is None:
        orders.all_paused, orders.paused, orders.until = False, set(), {}
    elif orders.all_paused:
        raise WrongState(f"All queues are paused, so {queue!r} cannot be resumed alone.")
    else:
        orders.paused.discard(queue)
        orders.until.pop(queue, None)


def restart(unit: UnitOfWork) -> None:
    orders = _edit_control(unit)
    orders.restarts, orders.restarted = orders.restarts + 1, unit.now


def retry(unit: UnitOfWork, stored: Record) -> None:
    if stored.state not in BROKEN:
        raise WrongState(
            f"Job {stored.id} is {stored.state}. Only a failed or cancelled job can be retried."
        )
    retakes_key = stored.key is not None and stored.key.mode == "finished"
    if retakes_key and (held := keys.holder(unit, stored)):
        raise WrongState(f"Job {stored.id} is unique, and job {held.job} now holds its key.")
    around = [groups.look(unit, place.group) for place in stored.places]
    if any(isinstance(group, groups.Batch) and group.sweep is not None for group in around):
        raise WrongState(f"The batch of job {stored.id} is being cancelled. Retry it afterwards.")
    job = lifecycle.reopen(unit, stored)
    if retakes_key:
        keys.take(unit, job)
    lifecycle.admit(unit, job)


def retry_from(unit: UnitOfWork, stored: Record, number: int) -> bool:
    """Forget a chunk of the steps from this one on. After the last, retry and return True."""
    is_last = stored.state not in BROKEN or journals.forget_from(unit, stored, number)
    if is_last:
        retry(unit, stored)
    return is_last


def cancel(unit: UnitOfWork, stored: Record) -> None:
    if stored.state in FINISHED:
        raise WrongState(f"Job {stored.id} is {stored.state}, so it cannot be cancelled.")
    lifecycle.cancel(unit, stored)


def delete(unit: UnitOfWork, stored: Record) -> None:
    """Remove a job. To its keys, its batch and its chain, an unfinished one is cancelled."""
    if stored.state is State.RUNNING:
        raise WrongState(f"Job {stored.id} is running. Cancel it first.")
    if stored.state not in FINISHED:
        lifecycle.cancel(unit, stored)
    # A stopped chain skipped it. Count it as cancelled, so that a retry cannot resume past it.
    elif stored.abandoned_by is not None:
        lifecycle.cancel(unit, lifecycle.reopen(unit, stored))
    unit.delete(stored)


def hasten(unit: UnitOfWork, stored: Record) -> None:
    """End the delay of a job that has never run."""
    if stored.state is State.SCHEDULED and not stored.runs:
        job = unit.edit(stored)
        job.due = unit.now
        lifecycle.admit(unit, job)


def run_now(unit: UnitOfWork, stored: Record) -> None:
    """End a delay or a backoff. It may have ended by itself just now, which is no error."""
    if stored.state is State.SCHEDULED:
        job = unit.edit(stored)
        job.due = unit.now
        lifecycle.make_ready(unit, job)
    elif stored.state not in (State.READY, State.RUNNING):
        raise WrongState(
            f"Job {stored.id} is {stored.state}, so it has no delay or backoff to end."
        )


def cancel_batch(unit: UnitOfWork, batch_id: str) -> groups.Batch:
    """Start cancelling a batch, or go on with it. It is done when `sweep` is None."""
    batch = groups.touch(unit, groups.BATCH + batch_id)
    if not isinstance(batch, groups.Batch):
        raise BatchNotFound(f"There is no batch {batch_id!r}.")
    if batch.finished is not None and not batch.cancelled:
        raise WrongState(f"Batch {batch_id} has finished, so it cannot be cancelled.")
    if batch.sweep is None and batch.finished is None:
        batch.cancel()
    batch.cancelled_by_failure = False
    return batch
