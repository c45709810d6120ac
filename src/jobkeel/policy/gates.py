"""Limits. Each key has a gate: a cell that says which workers hold its permits, and who waits.

Neither an enqueue nor an ending touches a gate. A worker asks for permits once it has claimed a
job (see visits.py), and parks the job in a line if there are none. While a line lasts, workers
that hold permits claim from it directly. Room that nobody uses is filled by *inviting* the first
waiters: they become ready again, and any worker can take them.
"""

import math
import sys
from bisect import bisect_left

from msgspec import Struct

from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Cell
from jobkeel.model.records import Limit, Record
from jobkeel.policy.unit_of_work import UnitOfWork

GATE, RECHECK = "gate:", "recheck:"
BUCKETS_PER_WINDOW = 200  # bounds the size of a gate whose rate is high
BREAKER_MEMORY = 86400.0
FOR_EVER = 1e18  # as the end of a pause
RECHECK_AFTER = 0.2
LONGEST_PAUSE = 300.0  # between looks at an invited job that nobody takes


class Invitation(Struct, array_like=True, omit_defaults=True):
    lane: str  # empty if the job stands for no line
    # Room is kept for the job until then. If nobody has taken it by then, no more are invited from
    # its line, as no worker seems to serve that lane.
    until: float
    parked: bool = False  # the job was taken, but now waits in the line of a wider limit
    cost: int = 1


class Gate(Struct, omit_defaults=True):
    limit: Limit  # as the code of the latest worker to write it says
    shares: dict[str, int] = {}  # permits, by the worker that holds them
    lines: dict[str, bool] = {}  # by ready lane: whether the limit still applies to its jobs
    invited: dict[str, Invitation] = {}  # by job
    starts: list[tuple[float, int]] = []  # (when they leave the window, how many), in order
    failures: int = 0
    open_until: float | None = None
    remember_until: float = 0.0
    override: int | None = None  # an operator's count, in place of the code's
    paused_until: float | None = None

    @property
    def key(self) -> str:
        return self.limit.gate

    @property
    def is_closed_breaker(self) -> bool:
        return self.limit.kind == "breaker" and self.open_until is None and not self.paused_until

    @property
    def count(self) -> int:
        return self.limit.count if self.override is None else self.override

    @property
    def is_exclusive(self) -> bool:
        return self.limit.is_exclusive and self.count == 1

    def cost_of(self, job: Record) -> int:
        """A job that costs more than a lowered rate allows goes through alone."""
        costs = (each.cost for each in job.limits if each.gate == self.key)
        return 1 if (cost := next(costs, None)) is None else min(cost, max(1, self.count))

    def end_lapsed_pause(self, now: float) -> None:
        if self.paused_until is not None and self.paused_until <= now:
            self.paused_until = None

    def room(self, now: float) -> int:
        """How many more permits it can give.

        It is negative during a pause, or after the count was lowered. Workers must then not use
        even the spare permits that they hold.
        """
        if self.paused_until:
            return -1
        held = sum(self.shares.values())
        if self.limit.kind != "breaker":
            return self.count - held - sum(n for until, n in self.starts if until > now)
        if self.open_until is None:
            return sys.maxsize
        return 0 if now < self.open_until else 1 - held

    def unpromised_room(self, now: float) -> int:
        return self.room(now) - sum(e.cost for e in self.invited.values() if e.until > now)

    def moving_lines(self, now: float) -> list[str]:
        """The lanes whose waiters may be invited: all but those with an overdue invitation."""
        stuck = {each.lane for each in self.invited.values() if each.until <= now}
        return [lane for lane in self.lines if lane not in stuck]

    def has_moving_waiters(self, now: float) -> bool:
        stuck = {each.lane for each in self.invited.values() if each.until <= now}
        return any(applies and lane not in stuck for lane, applies in self.lines.items())

    def next_opening(self, now: float) -> float | None:
        """When time alone will let a waiter pass."""
        if not self.moving_lines(now) or self.paused_until == FOR_EVER:
            return None
        if self.paused_until:
            return self.paused_until
        moments = [until for until, _ in self.starts] + [self.open_until or 0.0]
        moments += [each.until for each in self.invited.values()]
        return min((moment for moment in moments if moment > now), default=None)

    def is_about_to_open(self, now: float) -> bool:
        return bool(self.moving_lines(now)) and (
            self.room(now) > 0 or self.next_opening(now) is not None
        )

    def adopt(self, limit: Limit, now: float) -> None:
        """Take this code's settings. A shorter window or cooldown also cuts the current one."""
        if limit.seconds < self.limit.seconds and limit.source == self.limit.source:
            latest = now + limit.seconds
            late = sum(count for until, count in self.starts if until >= latest)
            self.starts = [start for start in self.starts if start[0] < latest]
            if late:
                self.starts.append((latest, late))
            if self.open_until is not None:
                self.open_until = min(self.open_until, latest)
        self.limit = limit

    def hold(self, worker: str, count: int) -> None:
        if count:
            self.shares[worker] = count
        else:
            self.shares.pop(worker, None)

    def count_start(self, moment: float, count: int = 1) -> None:
        """Count starts against the rate. If `moment` is too early, the rate can be exceeded."""
        width = self.limit.seconds / BUCKETS_PER_WINDOW
        self.occupy_until(math.ceil((moment + self.limit.seconds) / width) * width, count)

    def occupy_until(self, until: float, count: int = 1) -> None:
        position = bisect_left(self.starts, (until, 0))
        if position < len(self.starts) and self.starts[position][0] == until:
            count += self.starts.pop(position)[1]
        self.starts.insert(position, (until, count))

    def count_verdict(self, now: float, *, failed: bool, is_trial: bool) -> bool:
        """Tell a breaker how a run went, and return whether that changed it."""
        if not is_trial and (self.open_until is not None or not (failed or self.failures)):
            return False
        self.failures = self.failures + 1 if failed else 0
        trips = failed and (is_trial or self.failures >= self.limit.count)
        self.open_until = now + self.limit.seconds if trips else None
        self.remember_until = now + self.limit.seconds + BREAKER_MEMORY if failed else 0.0
        return True


def look(unit: UnitOfWork, limit: Limit) -> Gate:
    """Read the limit's gate, without having the commit check that it is unchanged.

    A stale gate is harmless. Taking permits writes the cell, and every write is checked. A job that
    is parked in error is let on by the recheck that parking asks for.
    """
    gate = unit.stale_cell(limit.gate, Gate) or Gate(limit)
    gate.end_lapsed_pause(unit.now)
    return gate


def save(unit: UnitOfWork, gate: Gate, *, has_more: bool = False, always: bool = True) -> None:
    """Store the gate, with a timer for when a waiter may pass, or when it can be forgotten."""
    now = unit.now
    if always:
        gate.starts = [start for start in gate.starts if start[0] > now]
    moments = [now] if has_more else [gate.next_opening(now) or math.inf]
    # Look at invitations again, as a job may be cancelled or moved without the gate hearing of it.
    # The pauses between looks grow, since a job that no worker serves may wait for days.
    moments += [
        max(each.until, now) + min(max(now - each.until, 0.05), LONGEST_PAUSE)
        for each in gate.invited.values()
    ]
    kept_until = max(gate.remember_until, gate.starts[-1][0] if gate.starts else 0.0)
    kept_until = max(kept_until, gate.paused_until or 0.0)
    is_ordered = gate.override is not None or gate.paused_until == FOR_EVER
    is_in_use = gate.shares or gate.lines or gate.invited or is_ordered
    if not is_in_use:
        moments.append(kept_until)
    value, due = gate if is_in_use or kept_until > now else None, min(moments)
    write = unit.save_cell if always else unit.save_if_changed
    write(gate.key, value, None if due == math.inf else due)


def may_move_jobs(timer: Cell, now: float) -> bool:
    """Whether this timer of a gate or a recheck may make a job ready when it fires."""
    return timer.key.startswith(RECHECK) or cell_value(timer, Gate).is_about_to_open(now)


class Recheck(Struct):
    """Gates to look at again, and the lanes that may have waiters there.

    It closes the race between a job that parks and the last permit coming free, with a cell that
    nobody else writes.
    """

    gates: dict[str, tuple[Limit, set[str]]] = {}


def recheck_soon(unit: UnitOfWork, limit: Limit, *lanes: str) -> None:
    if unit.recheck is None:
        unit.recheck = RECHECK + unit.new_id()
        unit.expect_new_cell(unit.recheck)
    recheck = unit.stale_cell(unit.recheck, Recheck) or Recheck()
    recheck.gates.setdefault(limit.gate, (limit, set()))[1].update(lanes)
    unit.save_cell(unit.recheck, recheck, unit.now + RECHECK_AFTER)
