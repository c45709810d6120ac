"""The lines at a gate: parking jobs in them, and inviting their first jobs when there is room."""

from collections import defaultdict
from collections.abc import Iterable

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import is_line, line_of, ready_lane, ready_lane_of
from jobkeel.model.records import Record, State
from jobkeel.policy import gates, lifecycle
from jobkeel.policy.gates import Gate, Invitation, Recheck
from jobkeel.policy.unit_of_work import UnitOfWork

PROMISE = 1.0  # how long room is kept for an invited job
MOST_INVITED = 100
PASSED_OVER = 50  # waiters, for each conflict


def park(unit: UnitOfWork, gate: Gate, claimed: Record) -> None:
    job, lane = unclaim(unit, claimed), ready_lane_of(claimed.lane)
    job.state, gate.lines[lane] = State.WAITING, True
    unit.place(job, line_of(gate.key, lane), job.arrived)
    gates.recheck_soon(unit, gate.limit, lane)


def unclaim(unit: UnitOfWork, claimed: Record) -> Record:
    job = unit.edit(claimed)
    job.worker, job.claim = None, 0
    return job


def invite(unit: UnitOfWork, at: Iterable[Gate]) -> set[str]:
    """Fill the gates' room from their lines. Return the keys of those that could go on at once.

    The caller saves the gates. A waiter that this misses has asked for a recheck.
    """
    now, by_depth = unit.now, defaultdict[int, list[Gate]](list)
    waited_at = [gate for gate in at if gate.lines]
    for gate in waited_at:
        is_open = gate.is_closed_breaker or not all(gate.lines.values())
        room = CHUNK if is_open else min(gate.unpromised_room(now), MOST_INVITED)
        if room > 0:
            by_depth[min(room, max(1, CHUNK // len(waited_at)))].append(gate)
    unfinished = set()
    for depth, alike in by_depth.items():
        # Workers that hold permits may take a line's front faster than this can commit.
        skip = PASSED_OVER * unit.conflicts * any(gate.shares for gate in alike)
        wanted = [line_of(gate.key, lane) for gate in alike for lane in gate.moving_lines(now)]
        fronts = unit.stale_fronts(depth + skip + 1, wanted)
        for gate in alike:
            if _invite_at(unit, gate, fronts, depth, skip if gate.shares else 0):
                unfinished.add(gate.key)
    return unfinished


def _invite_at(
    unit: UnitOfWork, gate: Gate, fronts: dict[str, list[Record]], most: int, skip: int
) -> bool:
    lines = {lane: fronts[line_of(gate.key, lane)] for lane in gate.moving_lines(unit.now)}
    waiters = [job for jobs in lines.values() for job in jobs[min(skip, len(jobs) // 2) :]]
    waiters.sort(key=lambda job: (job.rank, job.serial))
    room, has_more = min(gate.unpromised_room(unit.now), MOST_INVITED, most), False
    for stored in waiters:
        lane = ready_lane_of(stored.lane)
        if gate.lines[lane] and not gate.is_closed_breaker:
            if room <= 0:
                continue
            room -= 1
            gate.invited[stored.id] = Invitation(lane, unit.now + PROMISE)
        else:
            has_more = len(lines[lane]) > most
        lifecycle.make_ready(unit, unit.edit(stored))
    for lane, jobs in lines.items():
        is_whole = len(jobs) <= most + skip and not has_more
        if is_whole and not any(is_line(unit.after.get(job.id, job).lane) for job in jobs):
            del gate.lines[lane]
            gates.recheck_soon(unit, gate.limit, lane)  # a job may have parked since the look
    return has_more


def invite_and_save(unit: UnitOfWork, at: list[Gate]) -> None:
    unfinished = invite(unit, at)
    for gate in at:
        gates.save(unit, gate, has_more=gate.key in unfinished)


def on_gate_timers(unit: UnitOfWork, keys: list[str]) -> None:
    due = [gate for key in keys if (gate := unit.cell(key, Gate))]
    _forget_answered(unit, due)
    invite_and_save(unit, due)


def on_rechecks(unit: UnitOfWork, keys: list[str]) -> None:
    asked = [each for key in keys for each in (unit.cell(key, Recheck) or Recheck()).gates.values()]
    unit.delete_cells(keys)
    unit.load_cells(limit.gate for limit, _ in asked)
    at = {limit.gate: gates.look(unit, limit) for limit, _ in asked}
    unlisted = {
        line_of(limit.gate, lane): (at[limit.gate], lane)
        for limit, lanes in asked
        for lane in lanes - at[limit.gate].lines.keys()
    }
    for line, jobs in unit.stale_fronts(1, list(unlisted)).items():  # later ones ask again
        if jobs:
            gate, lane = unlisted[line]
            gate.lines[lane] = True
    # A wide gate in use is written often enough without this, which would only lose races.
    _forget_answered(unit, [g for g in at.values() if g.limit.count == 1 or not g.shares])
    unfinished = invite(unit, at.values())
    for key, gate in at.items():
        gates.save(unit, gate, has_more=key in unfinished, always=key in unfinished)


def _forget_answered(unit: UnitOfWork, at: list[Gate]) -> None:
    """Drop the invitations that no longer stand. One that is dropped late is found next time."""
    jobs = unit.stale_jobs(job_id for gate in at for job_id in gate.invited)
    for gate in at:
        for job_id, invitation in list(gate.invited.items()):
            job = jobs.get(job_id)
            is_lapsed = invitation.until <= unit.now
            if job is None or (is_lapsed and invitation.lane not in gate.lines):
                del gate.invited[job_id]
            elif job.state is State.WAITING:
                if not is_line(job.lane) or job.lane == line_of(gate.key, ready_lane(job)):
                    del gate.invited[job_id]
            elif job.state is State.RUNNING:
                if is_lapsed:
                    del gate.invited[job_id]
            elif job.state is not State.READY or (is_lapsed and job.lane != invitation.lane):
                del gate.invited[job_id]
