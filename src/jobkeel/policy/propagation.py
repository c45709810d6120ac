"""What follows from changed gates and groups, within the same atomic step."""

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import gate_lane
from jobkeel.model.records import DEFAULT_KEEP
from jobkeel.policy import batches, chains, gates, groups, lifecycle
from jobkeel.policy.ledger import Ledger


def propagate(ledger: Ledger) -> None:
    while ledger.unsettled:
        # Inner groups go first. So a batch queues its `then` before the chain around it moves on,
        # and a chain skips its later steps before the batch around it cancels what is left.
        deepest = max(ledger.unsettled.values())
        for key in [key for key, depth in ledger.unsettled.items() if depth == deepest]:
            del ledger.unsettled[key]
            if not key.startswith(gates.GATE):
                _settle_group(ledger, key)
            elif gate := ledger.cell(key, gates.Gate):
                _let_through(ledger, key, gate)


def _settle_group(ledger: Ledger, key: str) -> None:
    group = groups.look(ledger, key)
    if group is None:
        return
    if isinstance(group, groups.Chain):
        chains.advance(ledger, key, group)
    else:
        batches.advance(ledger, key, group)
    if key not in ledger.unsettled:
        groups.report(ledger, group)
    # An unfinished group gets a timer too: one that never starts would otherwise stay for ever.
    ledger.save_cell(key, group, ledger.now + (0 if group.is_busy else DEFAULT_KEEP))


def _let_through(ledger: Ledger, key: str, gate: gates.Gate) -> None:
    room, moved = gate.room(ledger.now), ledger.moved.get(key, 0)
    # Waiters that go on to park at an earlier gate leave the room unused, so look ever further.
    while room > 0 and (count := min(max(room, moved), gate.waiters, CHUNK - moved)) > 0:
        waiters = ledger.stale_lane(gate_lane(key), count)  # the gate's cell counts them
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
