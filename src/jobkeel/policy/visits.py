"""A worker's visit to the gates: it reports, gets permits for jobs it has claimed, and gives back.

While a worker's shares are enough for its jobs, a visit writes nothing. That is the usual case
under load, and it is why workers do not contend.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from jobkeel.model.lanes import is_line, line_of, ready_lane_of
from jobkeel.model.records import Limit, Record, State
from jobkeel.policy import gates, lifecycle, lines, runs, shares, turns
from jobkeel.policy.fairness import fair_of
from jobkeel.policy.gates import Gate, Invitation
from jobkeel.policy.shares import HANDOVER, LATEST_START, LINGER, SHARES, Held, Share
from jobkeel.policy.turns import Turn
from jobkeel.policy.unit_of_work import UnitOfWork

OVERTAKING = 1.0  # seconds by which a job may overtake the waiters that only other workers serve
MOST_BORROWED = 2000


class Visitor(Protocol):
    """What a visit needs to know of the worker."""

    @property
    def id(self) -> str: ...

    @property
    def lease(self) -> float | None:
        """Its lease's length. None if it has no lease, so that its permits never lapse."""

    @property
    def slots(self) -> int: ...

    def serves(self, lane: str) -> bool: ...

    def jobs_per_second(self, lane: str) -> float: ...

    def can_start(self, turn: Turn) -> bool:
        """Whether this worker or another could take that job."""


class Request(NamedTuple):
    job: Record  # as claimed
    limits: Sequence[Limit]  # as this worker's code has them, narrowest first
    others: Sequence[Record] = ()  # those that share its bulk call


class Result(NamedTuple):
    granted: list[Request]
    parked: list[Record]  # as claimed: those that went to another line than they came from
    shares: dict[str, Share]
    invited: Sequence[str] = ()  # the fair lanes with a job that room is kept for


def visit(
    unit: UnitOfWork,
    visitor: Visitor,
    known: Mapping[str, Share],
    requests: Sequence[Request],
    *,
    places: int,
    keeps_spare: bool,
) -> Result:
    """Grant up to `places` of the requests, and put the other jobs back.

    `known` has the shares to report on and those that the requests need.
    """
    if unit.conflicts:
        requests = _as_they_are_now(unit, requests)
    return _Visit(unit, visitor, keeps_spare).run(known, requests, places)


def _as_they_are_now(unit: UnitOfWork, requests: Sequence[Request]) -> list[Request]:
    current = runs.still_claimed(unit, [job for r in requests for job in (r.job, *r.others)])
    found = []
    for job, limits, others in requests:
        rest = [current[other.id] for other in others if other.id in current]
        if job.id in current:
            found.append(Request(current[job.id], limits, rest))
        else:
            for other in rest:  # the bulk call has lost the job that led it
                lifecycle.make_ready(unit, lines.unclaim(unit, other))
    return found


def park_all(unit: UnitOfWork, claimed: Sequence[tuple[Record, Limit]]) -> None:
    """Park jobs with no look at their gates. A recheck lets them on if there is room."""
    current = runs.still_claimed(unit, [job for job, _ in claimed])
    for job, limit in claimed:
        if job.id in current:
            lines.park(unit, Gate(limit), current[job.id])


class _Stop:
    """One gate on a visit. Its share is a copy, which counts only if the visit commits."""

    def __init__(self, unit: UnitOfWork, worker: str, limit: Limit, share: Share | None) -> None:
        self.gate = gate = gates.look(unit, limit)
        self.share = share = share.copy() if share else Share(limit, reviewed=unit.now)
        is_same = limit.count == gate.limit.count and limit.seconds == gate.limit.seconds
        self.is_changed = not is_same and bool(gate.lines)
        self.granted_lane: str | None = None
        self.has_refused = False
        gate.adopt(limit, unit.now)
        share.limit = limit
        for failed, is_trial in share.verdicts:
            self.is_changed |= gate.count_verdict(unit.now, failed=failed, is_trial=is_trial)
        share.verdicts = []
        # If the gate and this worker disagree on the share, the gate is right: a rescue may have
        # taken the share back, or a commit may have lost its reply.
        if (stored := gate.shares.get(worker, 0)) != share.count and limit.kind == "rate":
            gate.count_start(unit.now + LATEST_START, stored)
            share.tokens, share.starts, stored = [], [], share.busy
            gate.hold(worker, stored)
            self.is_changed = True
        share.count = stored


class _Visit:
    def __init__(self, unit: UnitOfWork, visitor: Visitor, keeps_spare: bool) -> None:
        self._unit, self._now = unit, unit.now
        self._visitor, self._keeps_spare = visitor, keeps_spare
        self._stops: dict[str, _Stop] = {}
        self._fronts: dict[str, list[Record]] = {}

    def run(self, known: Mapping[str, Share], requests: Sequence[Request], places: int) -> Result:
        unit, worker = self._unit, self._visitor.id
        limits = {limit.gate: limit for job, *_ in requests for limit in job.limits}
        own = {limit.gate: limit for _, each, _ in requests for limit in each}
        own = {key: share.limit for key, share in known.items()} | own
        unit.load_cells([*limits, *own, SHARES + worker])
        for key, limit in (limits | own).items():
            limit = limit if key in own else gates.look(unit, limit).limit
            self._stops[key] = _Stop(unit, worker, limit, known.get(key))
        self._turns = turns.Fronts(unit, (job for job, each, _ in requests if each))
        result = Result([], [], {})
        for request in sorted(requests, key=lambda request: request.job.arrived):
            self._decide(request, result, has_place=len(result.granted) < places)
        self._leave()
        result.shares.update((key, stop.share) for key, stop in self._stops.items())
        invited = [
            each.lane
            for stop in self._stops.values()
            for each in stop.gate.invited.values()
            if each.lane and each.until > self._now and fair_of(each.lane)
        ]
        return result._replace(invited=invited) if invited else result

    # The jobs

    def _decide(self, request: Request, result: Result, *, has_place: bool) -> None:
        job, stops = request.job, [self._stops[limit.gate] for limit in request.limits]
        self._open_lines_of_dropped_limits(job, stops)
        refusing = next((stop for stop in stops if not self._may_pass(job, stop)), None)
        if refusing is not None:
            self._park(job, stops, refusing)
            for other in request.others:
                lines.park(self._unit, refusing.gate, other)
            if job.lane != self._unit.after[job.id].lane:
                result.parked.append(job)
        elif has_place:
            result.granted.append(self._grant_call(request, stops))
        else:
            for each in (job, *request.others):
                self._put_back(each)

    def _grant_call(self, request: Request, stops: list[_Stop]) -> Request:
        """Cut the call to what fits and is in turn. The granted limits have its whole cost."""
        job, call = request.job, [request.job, *request.others]
        costed = [stop for stop, own in zip(stops, request.limits) if own.cost is not None]  # noqa: B905
        for stop in stops:
            count = len(call)
            if stop in costed:
                count, _ = lines.fitting(stop.gate, call, self._room_for(job, stop.gate))
            elif count > 1 and stop.gate.is_exclusive and turns.has_turn(job, stop.gate.key):
                count = self._turns.in_a_row(call, stop.gate.key, self._visitor.can_start)
            for other in call[count:]:
                lines.park(self._unit, stop.gate, other)
                stop.is_changed = True
            del call[count:]
        limits = []
        for stop, limit in zip(stops, request.limits, strict=True):
            cost = sum(map(stop.gate.cost_of, call)) if stop in costed else None
            self._grant(job, stop, cost)
            limits.append(limit if cost is None else replace(limit, cost=cost))
            for other in call[1:]:
                stop.is_changed |= stop.gate.invited.pop(other.id, None) is not None
        return Request(job, limits, call[1:])

    def _put_back(self, job: Record) -> None:
        back = lines.unclaim(self._unit, job)
        if not is_line(job.lane):
            lifecycle.make_ready(self._unit, back)
            return
        back.state = State.WAITING
        self._unit.place(back, job.lane, job.rank)
        for limit in job.limits:
            gates.recheck_soon(self._unit, limit, ready_lane_of(job.lane))

    def _open_lines_of_dropped_limits(self, job: Record, own: list[_Stop]) -> None:
        lane = ready_lane_of(job.lane)
        for stop in (self._stops[limit.gate] for limit in job.limits):
            if stop not in own and (job.id in stop.gate.invited or stop.gate.lines.get(lane)):
                stop.gate.invited.pop(job.id, None)
                stop.gate.lines[lane], stop.is_changed = False, True

    def _may_pass(self, job: Record, stop: _Stop) -> bool:
        gate, now = stop.gate, self._now
        if gate.is_closed_breaker:
            return True
        if gate.is_exclusive and any(e.in_turn for e in job.limits if e.gate == gate.key):
            return self._ahead_of(job, gate) is None and self._has_permit(stop, gate.room(now))
        lane, is_invited = ready_lane_of(job.lane), job.id in gate.invited
        if not is_invited:
            if job.lane != line_of(gate.key, lane):
                if gate.lines.get(lane) or gate.has_moving_waiters(now):
                    return False
            elif self._would_overtake(job, gate):
                return False
        if any(each.cost is not None for each in job.limits if each.gate == gate.key):
            return gate.cost_of(job) <= self._room_for(job, gate)
        return self._has_permit(stop, self._room_for(job, gate))

    def _room_for(self, job: Record, gate: Gate) -> int:
        return gate.room(self._now) if job.id in gate.invited else gate.unpromised_room(self._now)

    def _has_permit(self, stop: _Stop, room: int) -> bool:
        # After the limit was lowered, a spare permit may be one too many.
        gate = stop.gate
        is_valid = (gate.limit.kind == "rate" and not gate.paused_until) or gate.room(
            self._now
        ) >= 0
        return room > 0 or (is_valid and stop.share.spare(self._now) > 0)

    def _ahead_of(self, job: Record, gate: Gate) -> Turn | None:
        return self._turns.ahead_of(job, gate.key, self._visitor.can_start)

    def _would_overtake(self, job: Record, gate: Gate) -> bool:
        """Whether a line that this worker cannot serve has waited clearly longer than the job."""
        moving = lines.in_view(gate.moving_lines(self._now), self._now)
        lanes = [lane for lane in moving if not self._visitor.serves(lane)]
        foreign = [line_of(gate.key, lane) for lane in lanes]
        if unread := [line for line in foreign if line not in self._fronts]:
            self._fronts |= self._unit.stale_fronts(1, unread)  # it decides only who goes first
        heads = (head for line in foreign for head in self._fronts[line])
        return any(head.rank < job.arrived - OVERTAKING for head in heads)

    def _grant(self, job: Record, stop: _Stop, cost: int | None) -> None:
        gate, share, now = stop.gate, stop.share, self._now
        if cost is not None:  # costs vary, so none is borrowed ahead
            gate.invited.pop(job.id, None)
            share.count, share.busy, stop.is_changed = share.count + cost, share.busy + cost, True
            gate.hold(self._visitor.id, share.count)
            return
        is_rate, invitation = gate.limit.kind == "rate", gate.invited.get(job.id)
        # Remove the invitation now only where keeping it costs something. At a rate, room that
        # stays promised goes unused. At a wide limit the gate's timer can remove it, which saves a
        # write.
        takes_room = invitation is not None and is_rate and gate.room(now) > 0
        takes_room |= not gate.is_closed_breaker and share.spare(now) <= 0
        if invitation and (takes_room or is_rate or gate.count == 1 or invitation.parked):
            del gate.invited[job.id]
            stop.is_changed = True
        if gate.is_closed_breaker:
            return
        if takes_room:
            share.count += 1
            gate.hold(self._visitor.id, share.count)
            stop.is_changed = True
        elif is_rate:
            del share.tokens[0]
        share.busy += 1
        share.peak = share.peak + 1 if is_rate else max(share.peak, share.busy)
        stop.granted_lane = share.lane = ready_lane_of(job.lane)

    def _park(self, job: Record, stops: list[_Stop], refusing: _Stop) -> None:
        lane, gate = ready_lane_of(job.lane), refusing.gate
        for position, stop in enumerate(stops):
            if position < stops.index(refusing) and stop.gate.lines.get(lane):
                # It passed this narrower limit, and now waits at a wider one. Keep the jobs behind
                # it in line here, or each would be invited only to be parked at the wider limit
                # too.
                stop.gate.invited[job.id] = Invitation(lane, self._now, parked=True)
                stop.is_changed = True
            elif stop.gate.invited.pop(job.id, None):
                stop.is_changed = True
        refusing.is_changed |= not gate.lines.get(lane)
        refusing.has_refused |= is_line(job.lane) or gate.is_exclusive
        lines.park(self._unit, gate, job)
        ahead = self._ahead_of(job, gate) if gate.is_exclusive else None
        is_elsewhere = ahead is not None and ahead.job not in self._unit.after
        if ahead and is_elsewhere and gate.room(self._now) + refusing.share.spare(self._now) > 0:
            # Keep the free room for the job whose turn comes first. Otherwise the gate would at
            # once invite the job that was just parked.
            is_alike = (ahead.queue, ahead.name) == (job.queue, job.name)
            if ahead.job not in gate.invited or not is_alike:
                until = self._now + lines.PROMISE
                gate.invited[ahead.job] = Invitation(lane if is_alike else "", until)
                refusing.is_changed = True

    # The gates

    def _leave(self) -> None:
        for stop in self._stops.values():
            if stop.gate.limit.kind == "rate":
                self._renew_tokens(stop)
            else:
                self._resize_share(stop)
        changed = [stop.gate for stop in self._stops.values() if stop.is_changed]
        lines.invite_and_save(self._unit, changed)
        for stop in self._stops.values():
            gate, share = stop.gate, stop.share
            share.lines, share.room = self._own_lines(gate), gate.unpromised_room(self._now)
            share.is_wanted = bool(gate.lines) or gate.room(self._now) <= 0
            share.empty_lines = ()
        self._list_gates(changed)

    def _own_lines(self, gate: Gate) -> tuple[str, ...]:
        stuck = {each.lane for each in gate.invited.values() if each.parked}
        lanes = lines.in_view(list(gate.lines), self._now)
        return tuple(lane for lane in lanes if lane not in stuck and self._visitor.serves(lane))

    def _resize_share(self, stop: _Stop) -> None:
        """Give back what others may want. While there is plenty, keep some for the next jobs."""
        gate, share, now = stop.gate, stop.share, self._now
        count, room = share.count, gate.unpromised_room(now)
        if not self._keeps_spare or gate.limit.kind == "breaker":
            count = min(count, share.busy)
        elif gate.lines or room <= 0:
            is_handing_over = now < share.freed + HANDOVER and not stop.has_refused
            count = count if is_handing_over and self._own_lines(gate) else min(count, share.busy)
        elif stop.is_changed and stop.granted_lane is not None:
            count += max(0, min(share.busy, room // 4, self._visitor.slots - count))
        elif now >= share.reviewed + LINGER:
            was_needed = 2 * share.peak > count and (share.peak > share.busy or stop.granted_lane)
            count = count if was_needed else min(count, share.busy)
            share.peak, share.reviewed = share.busy, now
        if count != share.count:
            share.count, stop.is_changed = count, True
            gate.hold(self._visitor.id, count)

    def _renew_tokens(self, stop: _Stop) -> None:
        """Report the starts, give back the spare permits, and borrow those for the next jobs."""
        gate, share, now = stop.gate, stop.share, self._now
        own_lines = self._own_lines(gate)
        has_run_out, share.has_run_out = share.has_run_out, False
        if stop.granted_lane is not None and self._keeps_spare and not stop.is_changed:
            # Do not make the granted job wait for a write. A later visit renews the permits.
            share.has_run_out = has_run_out or (bool(own_lines) and not share.tokens)
            return
        may_keep = self._keeps_spare and not gate.paused_until
        is_due = now >= share.visit_by() or (not may_keep and share.count > share.busy)
        if not (stop.is_changed or is_due or (has_run_out and self._can_borrow(stop))):
            return
        is_idle = stop.granted_lane is None and bool(share.tokens) and not share.peak
        for moment, cost in share.starts:
            gate.count_start(moment, cost)
        for moment in share.tokens:
            gate.occupy_until(moment)
        gate.hold(self._visitor.id, share.busy)
        wanted: list[float] = []
        lane, spent = own_lines[0] if own_lines else share.lane, len(share.starts) + share.busy
        if may_keep and not is_idle and lane and gate.limit.cost is None:
            # Borrow for half the worker's speed, as a permit is wasted while it waits for a slot.
            speed = 0.5 * self._visitor.jobs_per_second(lane)
            count = min(int(speed * share.horizon) + 1, MOST_BORROWED)
            count = count if own_lines else min(count, 2 * (spent - 1), gate.room(now) // 4)
            wanted = [now + number / speed for number in range(count)]
        promised = gate.room(now) - gate.unpromised_room(now)
        # Hold the room that is promised to invited jobs under no worker's name, so that `borrow`
        # leaves it alone.
        gate.hold("", promised)
        share.tokens = shares.borrow(gate, now, wanted, share.horizon if own_lines else 0.0)
        gate.hold("", 0)
        share.starts, share.peak, share.count = [], 0, share.busy + len(share.tokens)
        gate.hold(self._visitor.id, share.count)
        stop.is_changed = True

    def _can_borrow(self, stop: _Stop) -> bool:
        return stop.gate.unpromised_room(self._now + stop.share.horizon) > 0

    def _list_gates(self, changed: list[Gate]) -> None:
        """Keep the list by which a rescue finds this worker's permits."""
        unit, worker, lease = self._unit, self._visitor.id, self._visitor.lease
        before = (unit.stale_cell(SHARES + worker, Held) or Held()).gates
        after = before - {gate.key for gate in changed}
        after |= {gate.key for gate in changed if worker in gate.shares}
        if after != before:
            due = None if lease is None else unit.now + lease
            unit.save_cell(SHARES + worker, Held(after) if after else None, due)
