"""A worker's share of a gate's permits. It holds them under its lease, and spends them locally."""

import math
from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from jobkeel.model.records import Limit
from jobkeel.policy import lines
from jobkeel.policy.gates import Gate
from jobkeel.policy.unit_of_work import UnitOfWork

SHARES = "shares:"  # for each worker, the gates at which it holds any
LINGER = 0.4  # how long spare permits are kept while no job waits for them
HANDOVER = 0.05  # how long they are kept while jobs wait that this worker could claim
AT_ONCE = 0.02  # a start within this time does not count as a wait
LATEST_START = 0.5  # a job that has its permits starts within this time, or not at all


class Share(Struct):
    """What a worker remembers of one gate. The gate's cell has only the count."""

    limit: Limit
    count: int = 0
    busy: int = 0  # permits in use: until the job ends or, for a rate, until it starts
    tokens: list[float] = []  # a rate's spare permits, by the moment from which each is good
    starts: list[tuple[float, int]] = []  # a rate's unreported starts: (when, how many)
    verdicts: list[tuple[bool, bool]] = []  # for a breaker: whether a run failed, and was the trial
    peak: int = 0  # the most that were in use at once since `reviewed`
    reviewed: float = 0.0
    has_run_out: bool = False  # it has spent a rate's permits, and jobs wait for more
    lane: str = ""  # the ready lane of the latest job that got a permit
    freed: float = 0.0  # when a job last freed a permit
    # As of the latest visit
    lines: tuple[str, ...] = ()  # the ready lanes whose waiters it may claim
    room: int = 0
    is_wanted: bool = False  # other jobs may be waiting for its permits
    # Lines that a claim found empty. They are left alone until the next visit or a job's end.
    empty_lines: tuple[str, ...] = ()

    def copy(self) -> "Share":
        return replace(self, tokens=self.tokens[:], starts=self.starts[:])

    @property
    def is_empty(self) -> bool:
        return not (self.count or self.busy or self.verdicts or self.starts)

    @property
    def horizon(self) -> float:
        """How far ahead a rate's permits are borrowed, and how long starts go unreported."""
        return min(0.4 * self.limit.seconds, 1.0)

    def spare(self, now: float) -> int:
        if self.limit.kind == "rate":
            return bisect_right(self.tokens, now)
        return self.count - self.busy

    def visit_by(self) -> float:
        """When the gate must hear from this worker, even if it claims nothing."""
        if self.verdicts or self.has_run_out:
            return 0.0
        if self.limit.kind == "rate":
            moments = [start + self.horizon for start, _ in self.starts[:1]]
            moments += [token + self.horizon / 4 for token in self.tokens[:1]]
            is_spent = self.starts and not self.tokens and not self.lines and not self.busy
            return 0.0 if is_spent and self.is_wanted else min(moments, default=math.inf)
        if self.count <= self.busy:
            return math.inf
        if self.is_wanted:
            return self.freed + HANDOVER if self.lines else 0.0
        return self.reviewed + LINGER


def borrow(gate: Gate, now: float, wanted: list[float], horizon: float) -> list[float]:
    """Take a rate's permits for jobs that could start at these moments, and say when each is good.

    Permits that are free now go only to jobs that can start at once: held for a later job, they
    would sit idle while another worker could use them. For each later moment it takes the permit
    that comes free nearest to it, so a worker with few slots leaves those in between to others.
    """
    room = gate.room(now)
    at_once = bisect_right(wanted, now + AT_ONCE) if horizon else len(wanted)
    at_once = max(at_once, min(room // 3, len(wanted)))  # with that many free, they are being lost
    tokens = [now] * max(0, min(room, at_once))
    coming = [start for start in gate.starts if start[0] > now] if room >= 0 else []
    for moment in wanted[len(tokens) :]:
        position = max(0, bisect_right(coming, (moment, math.inf)) - 1)
        if not coming or coming[position][0] > now + horizon:
            break
        until, count = coming[position]
        coming[position : position + 1] = [(until, count - 1)] if count > 1 else []
        tokens.append(until)
    if room >= 0:
        gate.starts = coming
    return sorted(tokens)


class Held(Struct):
    gates: set[str] = set()


def free_all(unit: UnitOfWork, worker: str) -> None:
    """Take back the permits of a worker that has gone."""
    held = unit.cell(SHARES + worker, Held)
    if held is None:
        return
    unit.delete_cell(SHARES + worker)
    unit.load_cells(held.gates)
    at = [gate for key in held.gates if (gate := unit.cell(key, Gate))]
    for gate in at:
        if (count := gate.shares.pop(worker, 0)) and gate.limit.kind == "rate":
            gate.count_start(unit.now, count)  # it may have spent any of them
    lines.invite_and_save(unit, at)
