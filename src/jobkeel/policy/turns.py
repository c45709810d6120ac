"""The strict order of a limit of 1.

A job that is due has a cell whose key sorts by its arrival, wherever the job stands and whoever
has claimed it. Adding one conflicts with nothing. A job may start only if no job that some worker
can take has an earlier turn. Turns are grouped by what decides that, so that a paused backlog is
passed over in one step.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from jobkeel.model.changes import KeyRange
from jobkeel.model.ids import digest
from jobkeel.model.records import Record
from jobkeel.policy.unit_of_work import UnitOfWork

TURN = "turn:"
_LAST_MICROSECOND, _LAST_SERIAL = 10**17 - 1, 10**13 - 1


class Turn(Struct, array_like=True, frozen=True):
    job: str
    queue: str
    name: str
    parameters: str


def _of_gate(gate: str) -> str:
    return f"{TURN}{gate.partition(':')[2]}:"


def _split(key: str) -> tuple[str, str]:
    """The prefix of a turn's group, and its order within the gate: the higher, the earlier."""
    *group, order = key.split(":", 3)
    return ":".join([*group, ""]), order


def _turn_of(job: Record) -> Turn:
    return Turn(job.id, job.queue, job.name, job.parameters)


def _key_at(job: Record, gate: str) -> str | None:
    return next((key for key in job.turns if key.startswith(_of_gate(gate))), None)


def has_turn(job: Record, gate: str) -> bool:
    return _key_at(job, gate) is not None


def in_order(jobs: list[Record]) -> list[Record]:
    """By their turns, whatever their priorities, if all of them have one."""
    if not all(job.turns for job in jobs):
        return jobs
    return sorted(jobs, key=lambda job: _split(job.turns[0])[1], reverse=True)


def take(unit: UnitOfWork, job: Record) -> None:
    """Give the job its turns, or move them to the group that it now belongs to."""
    group = digest(job.queue, job.name, job.parameters)[:8]
    if job.turns:
        order = _split(job.turns[0])[1]
    else:  # count down, so that the earliest has the highest key, which a scan gives first
        microsecond = _LAST_MICROSECOND - round(job.arrived * 1e6)
        order = f"{microsecond:017}{_LAST_SERIAL - job.serial:013}{digest(job.id)[:12]}"
    gates = sorted({limit.gate for limit in job.limits if limit.in_turn})
    wanted = tuple(f"{_of_gate(gate)}{group}:{order}" for gate in gates)
    for key in set(job.turns).difference(wanted):
        unit.delete_constant(key)
    for key in set(wanted).difference(job.turns):
        unit.add_constant(key, _turn_of(job))
    job.turns = wanted


def restore(unit: UnitOfWork, job: Record) -> None:
    """Make a restored job's turns again.

    A backup leaves them out, since a turn whose job was not restored would block its gate for ever.
    """
    for key in job.turns:
        unit.add_constant(key, _turn_of(job))


def give_up(unit: UnitOfWork, job: Record) -> None:
    for key in job.turns:
        unit.delete_constant(key)
    job.turns = ()


class Fronts:
    """The first turn of each group, at the gates where these jobs have turns.

    A turn that is taken after this look belongs to a later arrival. One that is given up after it
    only makes a job wait in line, from where it is invited again.
    """

    def __init__(self, unit: UnitOfWork, jobs: Iterable[Record]) -> None:
        self._unit = unit
        self._firsts: dict[str, dict[str, str]] = {}  # by gate, then by group
        groups = {_split(key)[0] for job in jobs for key in job.turns}
        # Also ask for the first turn after each group that we know. Usually there is none, and one
        # round trip is then enough.
        ranges = [KeyRange(_gate_prefix(group), end) for group in groups for end in (None, group)]
        asked: set[KeyRange] = set()
        while ranges := [each for each in dict.fromkeys(ranges) if each not in asked]:
            asked.update(ranges)
            pages, ranges = unit.stale_scan(ranges, 1), []
            for key in (key for page in pages for key in page):
                group = _split(key)[0]
                self._firsts.setdefault(_gate_prefix(group), {})[group] = key
                ranges.append(KeyRange(_gate_prefix(group), group))

    def is_first(self, job: Record, gate: str, can_start: Callable[[Turn], bool]) -> bool:
        """Whether the job can start, and has the earliest turn of those that can."""
        if not has_turn(job, gate) or not can_start(_turn_of(job)):
            return False
        return self.ahead_of(job, gate, can_start) is None

    def ahead_of(self, job: Record, gate: str, can_start: Callable[[Turn], bool]) -> Turn | None:
        """The earliest turn before the job's own, among those whose jobs can start."""
        if (own := _key_at(job, gate)) is None:
            return None
        group, order = _split(own)
        firsts = sorted(self._firsts.get(_of_gate(gate), {}).values(), key=lambda k: _split(k)[1])
        for key in reversed(firsts):
            turn = self._unit.stale_cell(key, Turn)
            if _split(key)[1] > order and turn and (key.startswith(group) or can_start(turn)):
                return turn
        return None

    def in_a_row(self, call: list[Record], gate: str, can_start: Callable[[Turn], bool]) -> int:
        """How many jobs of a bulk call, whose first is next, come before any other job's turn."""
        keys = [_key_at(job, gate) or "" for job in call]
        group = _split(keys[0])[0]
        [earliest] = self._unit.stale_scan([KeyRange(group)], len(call))
        elsewhere = self._first_outside(group, can_start)
        count = 1
        for own, next_turn in zip(keys[1:], earliest[1:], strict=False):
            if own != next_turn or _split(own)[1] < elsewhere:
                break
            count += 1
        return count

    def _first_outside(self, group: str, can_start: Callable[[Turn], bool]) -> str:
        """The order of the earliest turn in the gate's other groups, if its job can start."""
        orders = []
        for other, key in self._firsts.get(_gate_prefix(group), {}).items():
            if other != group and (turn := self._unit.stale_cell(key, Turn)) and can_start(turn):
                orders.append(_split(key)[1])
        return max(orders, default="")


def _gate_prefix(group: str) -> str:
    return group[: group.rindex(":", 0, -1) + 1]
