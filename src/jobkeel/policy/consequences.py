"""What follows from changed gates and groups, within the same atomic step."""

from jobkeel.model.changes import Query
from jobkeel.model.lanes import gate_lane, step_lane
from jobkeel.model.records import (
    DEFAULT_KEEP,
    NULL,
    UNFINISHED,
    ErrorRecord,
    Place,
    Previous,
    Record,
    State,
)
from jobkeel.policy import gates, groups, lifecycle
from jobkeel.policy.groups import Batch, Chain, Group, Step
from jobkeel.policy.ledger import Ledger

CHUNK = 1000  # the most jobs that one step moves when a timer can move the rest
EVERY = 2**31 - 1
LARGEST_COPY = 1000  # bytes of a result that each of several jobs may carry


def propagate(ledger: Ledger) -> None:
    while ledger.unsettled:
        # The steps after a failure are skipped, and so can be resumed, before a batch around them
        # cancels what is left. Only then is it clear which batches are complete.
        first = [key for key in ledger.unsettled if key.startswith(groups.CHAIN)]
        first = first or [key for key in ledger.unsettled if _must_cancel(ledger, key)]
        for key in first or list(ledger.unsettled):
            del ledger.unsettled[key]
            _settle(ledger, key)


def _must_cancel(ledger: Ledger, key: str) -> bool:
    batch = ledger.cell(key, Batch) if key.startswith(groups.BATCH) else None
    return batch is not None and batch.sweep is not None and key not in ledger.moved


def _settle(ledger: Ledger, key: str) -> None:
    if key.startswith(gates.GATE):
        if gate := ledger.cell(key, gates.Gate):
            _let_through(ledger, key, gate)
    elif isinstance(group := groups.look(ledger, key), Chain):
        _advance_chain(ledger, key, group)
    elif group is not None:
        _advance_batch(ledger, key, group)


def _let_through(ledger: Ledger, key: str, gate: gates.Gate) -> None:
    room, moved = gate.room(ledger.now), ledger.moved.get(key, 0)
    # Waiters that go on to park at an earlier gate leave the room unused, so look ever further.
    while room > 0 and (count := min(max(room, moved), gate.waiters, CHUNK - moved)) > 0:
        waiters = ledger.lane(gate_lane(key), count)
        lifecycle.preload(ledger, waiters)
        for stored in waiters:
            if room > 0:
                job = ledger.edit(stored)
                gate.waiters -= 1
                gates.give_permit(gate, job)
                job.due = ledger.now
                lifecycle.make_ready(ledger, job)
                room -= key in job.permits
                moved += 1
        if len(waiters) < count:
            break  # the gate has changed since it was read, and the commit will say so
    ledger.moved[key] = moved
    gates.set_timer(ledger, gate)


def _advance_chain(ledger: Ledger, key: str, chain: Chain) -> None:
    while chain.started and chain.steps:
        number, step = next(iter(chain.steps.items()))
        if step.pending or step.broken:
            if not step.pending:
                _stop_chain(ledger, key, chain, step)
            elif chain.stopped and not step.broken:
                _resume_chain(ledger, key, chain)
            break
        del chain.steps[number]
        _start_step(ledger, key, chain)
    is_over = chain.started and not any(step.pending for step in chain.steps.values())
    chain.finished = (chain.finished or ledger.now) if is_over else None
    _set_timer(ledger, key, chain)


def _start_step(ledger: Ledger, key: str, chain: Chain) -> None:
    previous, chain.previous = chain.previous, None
    if not chain.steps:
        return
    number, step = next(iter(chain.steps.items()))
    nested, step.groups = step.groups, ()
    ledger.load_cells(nested)
    for group in nested:
        groups.start_in_turn(ledger, group)
    waiting = ledger.lane(step_lane(key, number), EVERY) if step.pending else []
    cancelled = []
    if step.broken and previous is not None:  # they may yet be retried
        found = ledger.search(Query(label=key, states=(State.CANCELLED,), limit=EVERY))
        cancelled = [job for job in found if Place(key, number) in job.places]
    if previous and len(waiting) + len(cancelled) > 1 and len(previous.result) > LARGEST_COPY:
        previous = _share(ledger, chain, previous)
    lifecycle.preload(ledger, waiting)
    for stored in waiting:
        job = ledger.edit(stored)
        job.previous = previous
        lifecycle.admit(ledger, job)
    for stored in cancelled:
        ledger.edit(stored).previous = previous


def _share(ledger: Ledger, chain: Chain, previous: Previous) -> Previous:
    """Store a result once, and return what points to it."""
    cell = groups.PREVIOUS + ledger.new_id()
    ledger.expect_new_cell(cell)
    ledger.save_cell(cell, previous)
    chain.result_cells += (cell,)
    return Previous(previous.name, NULL, previous.encrypted, cell)


def _stop_chain(ledger: Ledger, key: str, chain: Chain, broken: Step) -> None:
    if any(step.pending for step in chain.steps.values()):
        waiting = ledger.search(Query(label=key, states=(State.WAITING,), limit=EVERY))
        # A job that was added to the batch of a step that is over may be waiting for a limit.
        later = [job for job in waiting if job.places[len(chain.places)].step in chain.steps]
        lifecycle.preload(ledger, later)
        reason = ErrorRecord("ChainStopped", "an earlier step failed or was cancelled")
        for stored in later:
            job = ledger.edit(stored)
            job.abandoned_by = key
            lifecycle.finish(ledger, job, State.SKIPPED, reason)
    if not chain.stopped:
        chain.stopped = True
        if broken.failed and chain.has_callbacks:
            _call_back(ledger, key, chain, "catch", _a_failure(ledger, key))


def _resume_chain(ledger: Ledger, key: str, chain: Chain) -> None:
    chain.stopped = False
    skipped = ledger.search(Query(label=key, states=(State.SKIPPED,), limit=EVERY))
    lifecycle.preload(ledger, skipped)
    for stored in reversed(skipped):
        if stored.abandoned_by == key:
            lifecycle.take_key_and_admit(ledger, lifecycle.reopen(ledger, stored))


def _advance_batch(ledger: Ledger, key: str, batch: Batch) -> None:
    if batch.ended.get(State.FAILED) and not batch.caught:
        batch.caught = True
        if batch.has_callbacks:
            _call_back(ledger, key, batch, "catch", _a_failure(ledger, key))
    if _must_cancel(ledger, key):
        ledger.moved[key] = CHUNK
        _cancel_members(ledger, key, batch)
        groups.touch(ledger, key)
    elif batch.pending:
        batch.finished = None
    elif batch.started and batch.finished is None:
        batch.finished = ledger.now
        broken = batch.ended.get(State.FAILED) or batch.ended.get(State.CANCELLED)
        if not broken and not batch.cancelled:
            _call_back(ledger, key, batch, "then")
        _call_back(ledger, key, batch, "finally")
    _set_timer(ledger, key, batch)


def _cancel_members(ledger: Ledger, key: str, batch: Batch) -> None:
    """Cancel a chunk, newest first: workers take the oldest, so the two seldom collide."""
    query = Query(label=key, states=UNFINISHED, before=batch.sweep, limit=CHUNK)
    stored = ledger.stored_matches(query)
    members = ledger.search(query, stored)
    lifecycle.preload(ledger, members)
    batch.sweep = stored[-1].serial if len(stored) == CHUNK else None
    for member in members:
        lifecycle.cancel(ledger, member)


def _a_failure(ledger: Ledger, key: str) -> Record | None:
    return next(iter(ledger.search(Query(label=key, states=(State.FAILED,), limit=10))), None)


def _call_back(
    ledger: Ledger, key: str, group: Group, occasion: str, failure: Record | None = None
) -> None:
    if group.has_callbacks:
        callbacks = ledger.cell(groups.CALLBACKS + key, dict[str, Record]) or {}
        if occasion in callbacks:
            lifecycle.follow_up(ledger, callbacks[occasion], failure).subject = key


def _set_timer(ledger: Ledger, key: str, group: Chain | Batch) -> None:
    is_cancelling = isinstance(group, Batch) and group.sweep is not None
    # An unfinished group gets a timer too: one that never starts would otherwise stay for ever.
    ledger.save_cell(key, group, ledger.now + (0 if is_cancelling else DEFAULT_KEEP))
