"""Limits. Each key has a gate, which hands out permits and parks the jobs that get none.

A job gets its permits before it becomes ready, so a claim never has to think about limits.
A concurrency permit lasts until the run ends. A rate permit counts against the window from
the moment it is given, and becomes a start once the run has begun. An open breaker gives one
permit, for the trial.

A gate keeps the turn that it was made with, and a parked job holds only permits of earlier
turns. So no two jobs can wait for each other, even if their code disagrees on the settings.
"""

import math
import sys

from msgspec import Struct

from jobkeel.model.lanes import gate_lane
from jobkeel.model.records import Limit, Record, State
from jobkeel.policy.unit_of_work import UnitOfWork

GATE = "gate:"
BUCKETS_PER_WINDOW = 200  # bounds the size of a gate whose rate is high
BREAKER_MEMORY = 86400.0


class Gate(Struct, omit_defaults=True):
    limit: Limit
    turn: tuple[bool, int, int]
    set_at: float = 0.0  # when the job whose settings it has was enqueued
    holders: int = 0
    waiters: int = 0
    arrivals: int = 0
    starts: list[tuple[float, int]] = []  # (when they leave the window, how many), in order
    failures: int = 0
    open_until: float | None = None
    remember_until: float = 0.0

    @property
    def is_closed_breaker(self) -> bool:
        return self.limit.kind == "breaker" and self.open_until is None

    def room(self, now: float) -> int:
        """How many more permits it can give."""
        if self.limit.kind != "breaker":
            recent = sum(count for until, count in self.starts if until > now)
            return self.limit.count - self.holders - recent
        if self.open_until is None:
            return sys.maxsize
        return 0 if now < self.open_until else 1 - self.holders

    def next_opening(self, now: float) -> float | None:
        """When time alone will make room."""
        if self.room(now) > 0:
            return now
        moments = [until for until, _ in self.starts] + [self.open_until or 0.0]
        return min((moment for moment in moments if moment > now), default=None)

    def count_start(self, moment: float) -> None:
        width = self.limit.seconds / BUCKETS_PER_WINDOW
        until = math.ceil((moment + self.limit.seconds) / width) * width
        if self.starts and self.starts[-1][0] >= until:
            self.starts[-1] = (self.starts[-1][0], self.starts[-1][1] + 1)
        else:
            self.starts.append((until, 1))
        self.remember_until = self.starts[-1][0]


def look(unit: UnitOfWork, limit: Limit) -> Gate:
    return unit.cell(limit.gate, Gate) or Gate(limit, limit.turn)


def _turn(gate: Gate) -> tuple[object, ...]:
    return gate.turn, gate.limit.gate


def touch(unit: UnitOfWork, gate: Gate) -> Gate:
    unit.save_cell(gate.limit.gate, gate)
    unit.unsettled[gate.limit.gate] = 0
    return gate


def give_permit(gate: Gate, job: Record) -> None:
    if not gate.is_closed_breaker:
        gate.holders += 1
        job.permits += (gate.limit.gate,)


def park(unit: UnitOfWork, gate: Gate, job: Record) -> None:
    for limit in job.limits if job.permits else ():
        if limit.gate in job.permits and _turn(look(unit, limit)) > _turn(gate):
            _give_back(unit, job, limit)
    touch(unit, gate)
    gate.waiters += 1
    gate.arrivals += 1
    job.state = State.WAITING
    unit.place(job, gate_lane(gate.limit.gate), gate.arrivals)


def pass_gates(unit: UnitOfWork, job: Record) -> bool:
    """Collect the job's permits, or park it at the first gate that has none."""
    needed = [(look(unit, each), each) for each in job.limits if each.gate not in job.permits]
    if len(needed) > 1:
        needed.sort(key=lambda pair: _turn(pair[0]))
    for gate, limit in needed:
        if gate.is_closed_breaker:
            continue
        if job.created >= gate.set_at:  # the newest job knows the newest settings
            gate.limit, gate.set_at = limit, job.created
        if gate.waiters or gate.room(unit.now) <= 0:
            park(unit, gate, job)
            return False
        give_permit(touch(unit, gate), job)
    return True


def open_breaker(unit: UnitOfWork, job: Record) -> Gate | None:
    """The breaker, if any, that opened since the job became ready."""
    for limit in job.limits:
        if limit.kind == "breaker" and limit.gate not in job.permits:
            gate = look(unit, limit)
            if not gate.is_closed_breaker:
                return gate
    return None


def _give_back(unit: UnitOfWork, job: Record, limit: Limit) -> Gate:
    gate = touch(unit, look(unit, limit))
    gate.holders -= 1
    job.permits = tuple(permit for permit in job.permits if permit != limit.gate)
    return gate


def count_start(unit: UnitOfWork, job: Record, moment: float) -> None:
    """Turn the job's rate permits into starts. `moment` must not precede the real start."""
    for limit in job.limits:
        if limit.kind == "rate" and limit.gate in job.permits:
            _give_back(unit, job, limit).count_start(moment)


def count_verdict(unit: UnitOfWork, job: Record, *, failed: bool) -> None:
    """Tell the job's breakers how its run went."""
    for limit in job.limits:
        if limit.kind != "breaker":
            continue
        gate = look(unit, limit)
        is_trial = limit.gate in job.permits
        if not is_trial and (gate.open_until is not None or not (failed or gate.failures)):
            continue
        touch(unit, gate)
        gate.failures = gate.failures + 1 if failed else 0
        trips = failed and (is_trial or gate.failures >= limit.count)
        gate.open_until = unit.now + limit.seconds if trips else None
        gate.remember_until = unit.now + limit.seconds + BREAKER_MEMORY if failed else 0.0


def leave(unit: UnitOfWork, job: Record) -> None:
    """Give back the job's permits, and its place among the waiters."""
    for limit in job.limits:
        if limit.gate in job.permits:
            _give_back(unit, job, limit)
        elif job.lane == gate_lane(limit.gate):
            touch(unit, look(unit, limit)).waiters -= 1
            job.lane = ""


def set_timer(unit: UnitOfWork, gate: Gate) -> None:
    """Have upkeep look at the gate when a waiter may pass, or when it can be forgotten."""
    key = gate.limit.gate
    gate.starts = [start for start in gate.starts if start[0] > unit.now]
    if gate.waiters:
        unit.save_cell(key, gate, gate.next_opening(unit.now))
    elif gate.holders:
        unit.save_cell(key, gate)
    elif gate.remember_until > unit.now:
        unit.save_cell(key, gate, gate.remember_until)
    else:
        unit.delete_cell(key)


def on_timer(unit: UnitOfWork, key: str) -> None:
    if gate := unit.cell(key, Gate):
        touch(unit, gate)
