"""Every kind of cell that the rules keep: what it holds, its timer, and whether a backup has it.

Extensions declare their own kinds in the same way. A cell of no known kind is a later release's,
and is left alone.
"""

from collections.abc import Callable
from typing import NamedTuple

from jobkeel.model.plans import Submission
from jobkeel.model.records import Previous, Record
from jobkeel.policy import (
    gates,
    groups,
    http_quota,
    keys,
    leases,
    operations,
    retention,
    rollups,
    schedules,
    submission,
    upgrade,
)
from jobkeel.policy.unit_of_work import UnitOfWork


class CellKind(NamedTuple):
    prefix: str
    holds: object
    on_timer: Callable[[UnitOfWork, str], None] | None = None
    # False for cells about the processes around a store, which would mislead those around another.
    in_backup: bool = True


expire = UnitOfWork.delete_cell

KINDS = (
    CellKind(keys.KEY, keys.Holder),
    CellKind(gates.GATE, gates.Gate, gates.on_timer),
    CellKind(groups.CHAIN, groups.Chain, retention.on_group_timer),
    CellKind(groups.BATCH, groups.Batch, retention.on_group_timer),
    CellKind(groups.STEPS, dict[int, groups.Step]),
    CellKind(groups.CALLBACKS, dict[str, Record]),
    CellKind(groups.PREVIOUS, Previous),
    CellKind(submission.ONCE, submission.Once, expire),
    CellKind(submission.DEFERRED, Submission, submission.submit_deferred),
    CellKind(schedules.SCHEDULE, schedules.Cursor, expire),
    CellKind(leases.WORKER, leases.WorkerRecord, in_backup=False),
    CellKind(operations.CONTROL, operations.Control),
    CellKind(operations.RESTORE, operations.RestoreMarker, expire, in_backup=False),
    CellKind(upgrade.UPGRADE, upgrade.Progress),
    CellKind(rollups.ROLLUP, rollups.Rollup | int, expire),
    CellKind(http_quota.WINDOW, http_quota.Window, expire),
    CellKind(http_quota.PENDING, http_quota.Pending),
)
TIMERS = {kind.prefix: kind.on_timer for kind in KINDS if kind.on_timer is not None}
TIMED = tuple(TIMERS)
