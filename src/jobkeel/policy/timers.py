"""What the passing of time does to jobs and cells."""

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import lifecycle
from jobkeel.policy.cell_kinds import TIMERS
from jobkeel.policy.ledger import Ledger


def admit_due(ledger: Ledger) -> None:
    due = ledger.stale_lane(SCHEDULED, CHUNK, until=ledger.now)  # the next round gets the rest
    lifecycle.preload(ledger, due)
    for stored in due:
        lifecycle.make_ready(ledger, ledger.edit(stored))


def fire_timers(ledger: Ledger, keys: list[str]) -> None:
    """Act on the cells whose time has come."""
    ledger.load_cells(keys)
    for key in keys:
        due = ledger.stale_due(key)  # a timer that fires writes its cell, which checks it
        if due is not None and due <= ledger.now:
            for prefix, on_timer in TIMERS.items():
                if key.startswith(prefix):
                    on_timer(ledger, key)
