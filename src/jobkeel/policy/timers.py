"""What the passing of time does to jobs and cells."""

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import lifecycle
from jobkeel.policy.cell_kinds import TIMERS
from jobkeel.policy.unit_of_work import UnitOfWork


def admit_due(unit: UnitOfWork) -> None:
    due = unit.stale_lane(SCHEDULED, CHUNK, until=unit.now)  # the next round gets the rest
    lifecycle.preload(unit, due)
    for stored in due:
        lifecycle.make_ready(unit, unit.edit(stored))


def fire_timers(unit: UnitOfWork, keys: list[str]) -> None:
    """Act on the cells whose time has come."""
    unit.load_cells(keys)
    for key in keys:
        due = unit.stale_due(key)  # a timer that fires writes its cell, which checks it
        if due is not None and due <= unit.now:
            for prefix, on_timer in TIMERS.items():
                if key.startswith(prefix):
                    on_timer(unit, key)
