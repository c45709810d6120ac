"""Every kind of cell that the rules keep: what it holds, its timer, and whether a backup has it.

Extensions declare their own kinds in the same way. A cell of no known kind is a later release's,
and is left alone.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Raw

from jobkeel.model import entries, parts
from jobkeel.model.plans import ScheduleChange, Submission
from jobkeel.model.records import Previous, Record
from jobkeel.policy import (
    alerts,
    children,
    declared,
    early,
    gates,
    groups,
    http_quota,
    journals,
    keys,
    leases,
    lines,
    logins,
    operations,
    retention,
    rollups,
    schedules,
    shares,
    signals,
    staging,
    stored_schedules,
    submission,
    turns,
    upgrade,
)
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord


class CellKind(NamedTuple):
    prefix: str
    holds: object
    on_timer: Callable[[UnitOfWork, list[str]], None] | None = None  # takes all that are due
    # False for cells that a restore makes again, or that describe this store's own processes.
    in_backup: bool = True
    is_constant: bool = False
    is_slow: bool = False  # its timer may take long, or wait for a lock


expire = UnitOfWork.delete_cells

KINDS = (
    CellKind(keys.KEY, keys.Holder),
    CellKind(gates.GATE, gates.Gate, lines.on_gate_timers),
    CellKind(gates.RECHECK, gates.Recheck, lines.on_rechecks),
    CellKind(shares.SHARES, shares.Held, leases.on_shares_timers),
    CellKind(turns.TURN, turns.Turn, in_backup=False, is_constant=True),
    CellKind(parts.PART, Raw, is_constant=True),
    CellKind(staging.STAGED, staging.Staged, submission.on_staged_timers, is_slow=True),
    CellKind(staging.PIECE, list[staging.Entry], is_constant=True),
    CellKind(early.EARLY, early.Written, early.on_timers, is_slow=True),
    CellKind(groups.COUNTS, groups.Counts, groups.on_counts_timers),
    CellKind(groups.CHAIN, groups.Chain, retention.on_group_timers, is_slow=True),
    CellKind(groups.BATCH, groups.Batch, retention.on_group_timers, is_slow=True),
    CellKind(groups.STEPS, dict[int, groups.Step]),
    CellKind(groups.CALLBACKS, dict[str, Record]),
    CellKind(groups.PREVIOUS, Previous),
    CellKind(entries.ENTRY, entries.Entry),
    CellKind(journals.SWEEP, str, journals.on_sweep_timers, is_slow=True),
    CellKind(signals.NOTICE, signals.Notice, signals.on_notices),
    CellKind(children.FAMILY, children.Sweep, children.on_family_timers, is_slow=True),
    CellKind(submission.ONCE, submission.Once, expire),
    CellKind(submission.DEFERRED, Submission, submission.on_deferred_timers, is_slow=True),
    CellKind(schedules.SCHEDULE, schedules.Cursor, schedules.on_cursor_timers),
    CellKind(stored_schedules.STORED, stored_schedules.Stored),  # fired with the other schedules
    CellKind(stored_schedules.DELETED, float, expire),
    CellKind(submission.SCHEDULE_CHANGE, ScheduleChange, stored_schedules.on_change_timers),
    CellKind(alerts.ALERTS, alerts.Alerts, in_backup=False),
    CellKind(WORKER, WorkerRecord, in_backup=False),
    CellKind(declared.DECLARED, dict[str, bool]),
    CellKind(operations.CONTROL, operations.Control),
    CellKind(operations.RESTORE, operations.RestoreMarker, expire, in_backup=False),
    CellKind(upgrade.UPGRADE, upgrade.Progress),
    CellKind(rollups.ROLLUP, rollups.Rollup | int, expire),
    CellKind(logins.LOGOUT, bool, expire),
    CellKind(http_quota.WINDOW, http_quota.Window, expire),
    CellKind(http_quota.PENDING, http_quota.Pending),
)
TIMERS = {kind.prefix: kind.on_timer for kind in KINDS if kind.on_timer is not None}
TIMED = tuple(TIMERS)
SLOW_TIMERS = tuple(kind.prefix for kind in KINDS if kind.is_slow)
QUICK_TIMERS = tuple(prefix for prefix in TIMED if prefix not in SLOW_TIMERS)
