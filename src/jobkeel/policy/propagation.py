"""What follows from changed gates and groups, within the same atomic step."""

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import gate_lane
from jobkeel.model.records import DEFAULT_KEEP
from jobkeel.policy import batches, chains, gates, groups, lifecycle
from jobkeel.policy.unit_of_work import UnitOfWork


def propagate(unit: UnitOfWork) -> None:
    while unit.unsettled:
        # Inner groups go first. So a batch queues its `then` before the chain around it moves on,
        # and a chain skips its later steps before the batch around it cancels what is left.
        deepest = max(unit.unsettled.values())
        for key in [key for key, depth in unit.unsettled.items() if depth == deepest]:
            del unit.unsettled[key]
            if not key.startswith(gates.GATE):
                _settle_group(unit, key)
            elif gate := unit.cell(key, gates.Gate):
                _let_through(unit, key, gate)


def _settle_group(unit: UnitOfWork, key: str) -> None:
    group = groups.look(unit, key)
    if group is None:
        return
    if isinstance(group, groups.Chain):
        chains.advance(unit, key, group)
    else:
        batches.advance(unit, key, group)
    if key not in unit.unsettled:
        groups.report(unit, group)
    # An unfinished group gets a timer too: one that never starts would otherwise stay for ever.
    unit.save_cell(key, group, unit.now + (0 if group.is_busy else DEFAULT_KEEP))


def _let_through(unit: UnitOfWork, key: str, gate: gates.Gate) -> None:
    room, moved = gate.room(unit.now), unit.moved.get(key, 0)
    # Waiters that go on to park at an earlier gate leave the room unused, so look ever further.
    while room > 0 and (count := min(max(room, moved), gate.waiters, CHUNK - moved)) > 0:
        waiters = unit.stale_lane(gate_lane(key), count)  # the gate's cell counts them
        lifecycle.preload(unit, waiters)
        for stored in waiters:
            if room > 0:
                job = unit.edit(stored)
                gate.waiters -= 1
                gates.give_permit(gate, job)
                job.due = unit.now
                lifecycle.make_ready(unit, job)
                room -= key in job.permits
                moved += 1
        if len(waiters) < count:
            break  # the gate has changed since it was read, and the commit will say so
    unit.moved[key] = moved
    gates.set_timer(unit, gate)
