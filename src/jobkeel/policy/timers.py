"""What the passing of time does to jobs and cells."""

from msgspec import Raw

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import lifecycle, waits
from jobkeel.policy.cell_kinds import TIMERS
from jobkeel.policy.operations import RESTORE, RestoreMarker
from jobkeel.policy.unit_of_work import UnitOfWork

WHILE_RESTORING = 2.0


def admit_due(unit: UnitOfWork, most: int = CHUNK) -> None:
    for stored in unit.stale_lane(SCHEDULED, most, until=unit.now):  # the next round gets the rest
        if stored.journal and stored.journal.wait:
            waits.wake(unit, stored)
        else:
            lifecycle.make_ready(unit, unit.edit(stored))


def fire_timers(unit: UnitOfWork, keys: list[str]) -> None:
    """Act on the cells whose time has come."""
    unit.load_cells([*keys, RESTORE])
    # A timer that fires writes its cell, which checks it.
    due = [key for key in keys if (at := unit.stale_due(key)) is not None and at <= unit.now]
    marker = unit.stale_cell(RESTORE, RestoreMarker)  # a restore begins before its cells come
    if marker is not None and not marker.done:
        for key in due:  # the jobs that they are about may not be in yet
            unit.save_cell(key, unit.stale_cell(key, Raw), unit.now + WHILE_RESTORING)
        return
    for prefix, on_timer in TIMERS.items():
        if own := [key for key in due if key.startswith(prefix)]:
            on_timer(unit, own)
