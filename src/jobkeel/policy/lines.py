"""The lines at a gate: parking jobs in them, and inviting their first jobs when there is room."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, zip_longest
from operator import itemgetter

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import is_line, line_of, parse_ready_lane, ready_lane, ready_lane_of
from jobkeel.model.records import Record, State
from jobkeel.policy import gates, lifecycle, turns
from jobkeel.policy.gates import Gate, Invitation, Recheck
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import LiveWorkers

PROMISE = 1.0  # how long room is kept for an invited job
# A promise to the first job at a limit of 1 is renewed for up to this long at a time. If that job's
# queue is paused meanwhile, the others go on only once the promise has lapsed.
LONGEST_PROMISE = 5.0
MOST_INVITED, FEW_INVITED = 100, 4
MOST_FAIR_LINES = 32
MOST_IN_VIEW = 128
# After each conflict, a decision passes over this many more of a line's first waiters.
PASSED_OVER = 50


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
    """Fill the gates' room from their lines. Return the keys of those with more to do at once.

    The caller saves the gates. A waiter that this misses has asked for a recheck.
    """
    now, by_depth = unit.now, defaultdict[int, list[Gate]](list)
    waited_at = [gate for gate in at if gate.lines]
    for gate in waited_at:
        is_open = gate.is_closed_breaker or not all(gate.lines.values())
        room = CHUNK if is_open else min(gate.unpromised_room(now), MOST_INVITED)
        if room > 0:
            room *= max(_call_size(lane) for lane in gate.lines)
            by_depth[min(room, max(1, CHUNK // len(waited_at)))].append(gate)
    unfinished = set()
    for depth, alike in by_depth.items():
        # Workers that hold permits may claim a line's first jobs faster than this can commit. So
        # after a conflict, invite jobs from further back.
        skip = PASSED_OVER * unit.conflicts * any(gate.shares for gate in alike)
        wanted = [line_of(gate.key, lane) for gate in alike for lane in _lines_to_read(gate, now)]
        fronts = unit.stale_fronts(depth + skip + 1, wanted)
        for gate in alike:
            if _invite_at(unit, gate, fronts, depth, skip if gate.shares else 0):
                unfinished.add(gate.key)
    return unfinished


def _call_size(lane: str) -> int:
    return parse_ready_lane(lane).call_size or 1


def in_view(lanes: list[str], now: float) -> list[str]:
    """The lanes that one visit considers, so that its cost is bounded.

    Of very many fair lanes it takes only some. Which ones changes with the time, so all get seen.
    """
    if len(lanes) <= MOST_IN_VIEW:
        return lanes
    fair: list[str] = []
    others: list[str] = []
    for lane in lanes:
        (fair if parse_ready_lane(lane).fair else others).append(lane)
    first = int(now * 1000) * MOST_IN_VIEW % max(1, len(fair))
    return others + (fair[first:] + fair[:first])[:MOST_IN_VIEW]


def _lines_to_read(gate: Gate, now: float) -> list[str]:
    """Fair lines take turns: one that has been served moves to the end."""
    lanes = gate.moving_lines(now)
    fair = [lane for lane in lanes if parse_ready_lane(lane).fair]
    return [lane for lane in lanes if not parse_ready_lane(lane).fair] + fair[:MOST_FAIR_LINES]


def _in_order(gate: Gate, lines: dict[str, list[Record]]) -> list[list[Record]]:
    """The waiters, in the groups that would share a call."""
    by_arrival, in_turn = [], []
    for lane, jobs in lines.items():
        size, fair = _call_size(lane), parse_ready_lane(lane).fair
        calls = [jobs[n : n + size] for n in range(0, len(jobs), size)]
        if fair is None:
            by_arrival += calls
        else:
            in_turn += [(n / fair.weight, call) for n, call in enumerate(calls)]
    by_arrival.sort(key=lambda call: (call[0].rank, call[0].serial))
    if not in_turn:
        return by_arrival
    in_turn.sort(key=itemgetter(0))
    kinds = [by_arrival, [call for _, call in in_turn]]
    is_fair_first = parse_ready_lane(next(iter(gate.lines))).fair is not None
    pairs = zip_longest(*(reversed(kinds) if is_fair_first else kinds))
    return [call for pair in pairs for call in pair if call]


def fitting(gate: Gate, call: Sequence[Record], room: int) -> tuple[int, int]:
    """How many of a call's first jobs fit in this room, and what they count as together."""
    if not any(limit.cost is not None for limit in call[0].limits if limit.gate == gate.key):
        return (len(call), 1) if room > 0 else (0, 0)
    totals = [total for total in accumulate(map(gate.cost_of, call)) if total <= room]
    return len(totals), totals[-1] if totals else 0


def _invite_at(
    unit: UnitOfWork, gate: Gate, fronts: dict[str, list[Record]], most: int, skip: int
) -> bool:
    lines = {lane: fronts[line_of(gate.key, lane)] for lane in _lines_to_read(gate, unit.now)}
    waiters = {lane: jobs[min(skip, len(jobs) // 2) :] for lane, jobs in lines.items()}
    has_fair = any(parse_ready_lane(lane).fair for lane in lines)
    room, places, has_more = gate.unpromised_room(unit.now), min(MOST_INVITED, most), False
    if gate.limit.kind == "rate" and gate.limit.cost is None and gate.shares:
        # Each invited job costs a write to the gate, while one write can borrow many permits.
        promised = sum(each.until > unit.now for each in gate.invited.values())
        places = max(0, min(places, FEW_INVITED - promised))
    for call in _in_order(gate, waiters):
        lane = ready_lane_of(call[0].lane)
        if gate.lines[lane] and not gate.is_closed_breaker:
            count, cost = fitting(gate, call, room) if places else (0, 0)
            if not count:
                places = 0  # invite no later job, or cheap ones would starve a costly one
                continue
            room, places, call = room - cost, places - 1, call[:count]
            gate.invited[call[0].id] = Invitation(lane, unit.now + PROMISE, cost=cost)
            if has_fair:
                gate.lines[lane] = gate.lines.pop(lane)
        else:
            has_more = len(lines[lane]) > most or len(lines) < len(gate.moving_lines(unit.now))
        for stored in call:
            lifecycle.make_ready(unit, unit.edit(stored))
    has_more |= not any(lines.values()) and len(lines) < len(gate.moving_lines(unit.now))
    for lane, jobs in lines.items():
        is_whole = len(jobs) <= most + skip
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
    for gate in due:
        gate.end_lapsed_pause(unit.now)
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
    # This read may be stale: a job that parks after it asks for a recheck of its own.
    for line, jobs in unit.stale_fronts(1, list(unlisted)).items():
        if jobs:
            gate, lane = unlisted[line]
            gate.lines[lane] = True
    # Leave out a gate with a count above 1 at which workers hold permits. They write it often, so a
    # write from here would mostly conflict. Its own timer drops those invitations.
    _forget_answered(unit, [g for g in at.values() if g.count == 1 or not g.shares])
    unfinished = invite(unit, at.values())
    for key, gate in at.items():
        gates.save(unit, gate, has_more=key in unfinished, always=key in unfinished)


def _forget_answered(unit: UnitOfWork, at: list[Gate]) -> None:
    """Drop the invitations that no longer stand. One that is dropped late is found next time."""
    jobs = unit.stale_jobs(job_id for gate in at for job_id in gate.invited)
    overdue = []
    for gate in at:
        for job_id, invitation in list(gate.invited.items()):
            job = jobs.get(job_id)
            if job is None or not _is_awaited(job, gate):
                del gate.invited[job_id]
            elif invitation.until <= unit.now and not _holds_up_its_line(job, invitation, gate):
                del gate.invited[job_id]
                if gate.is_exclusive and gate.lines and job.state is not State.RUNNING:
                    overdue.append((gate, job))
    if overdue:
        _keep_room_for_first_turns(unit, overdue)


def _is_awaited(job: Record, gate: Gate) -> bool:
    """Whether the job is still on its way to the gate."""
    if job.state is State.WAITING:
        return is_line(job.lane) and job.lane != line_of(gate.key, ready_lane(job))
    return job.state in (State.READY, State.RUNNING)


def _holds_up_its_line(job: Record, invitation: Invitation, gate: Gate) -> bool:
    """Whether an overdue invitation still has a use: no more are invited from the job's line."""
    is_in_lane = job.state is State.READY and job.lane == invitation.lane
    return invitation.lane in gate.lines and (is_in_lane or job.state is State.WAITING)


def _keep_room_for_first_turns(unit: UnitOfWork, overdue: list[tuple[Gate, Record]]) -> None:
    """At a limit of 1, go on waiting for the job whose turn it is, while a worker could take it.

    A waiter that is invited instead is only parked again. If many such waiters have an earlier
    queue or a higher priority, workers would never get to the jobs that they wait for.
    """
    workers, fronts = LiveWorkers(unit), turns.Fronts(unit, (job for _, job in overdue))
    lines = {
        gate.key: [line_of(gate.key, lane) for lane in in_view(list(gate.lines), unit.now)]
        for gate, _ in overdue
    }
    waiters = unit.stale_fronts(1, [*chain(*lines.values())])
    for gate, job in overdue:
        # A waiter with no turn here need not wait for the job, which may even be waiting for it.
        heads = (head for line in lines[gate.key] for head in waiters[line])
        if not all(turns.has_turn(head, gate.key) for head in heads):
            continue
        if fronts.is_first(job, gate.key, workers.can_start):
            seconds = min(max(PROMISE, (unit.now - job.arrived) / 2), LONGEST_PROMISE)
            gate.invited[job.id] = Invitation("", unit.now + seconds)
