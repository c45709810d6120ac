"""The order in which a worker takes waiters from lines, among each other and among ready jobs."""

import math
from collections.abc import Collection, Mapping, Sequence
from time import monotonic

from jobkeel.model.changes import Position
from jobkeel.model.lanes import is_line
from jobkeel.model.records import Record
from jobkeel.policy.fairness import Fairness, fair_of
from jobkeel.stores.protocol import Store
from jobkeel.worker.services.backlogs import MOST_SORTED
from jobkeel.worker.services.choice import FEW_LANES

BUSY_FOR = 0.1  # seconds after claiming a waiter for which the worker counts as busy with lines
MOST_REMEMBERED = 10_000  # gates


class LineOrder:
    def __init__(self, store: Store, fairness: Fairness) -> None:
        self._store, self._fairness = store, fairness
        self.on_offer: dict[str, str] = {}  # the gate of each line in the latest `positions`
        # Invited jobs of fair lanes. They go first, as their keys' next turns may be far off.
        self.invited: list[Position] = []
        self._latest: dict[str, Position] = {}  # by gate: how the job last taken from it ranked
        self._took_waiter = -math.inf
        self._waiters_go_first = False  # fair waiters and fair jobs that are ready alternate

    def positions(self, open_lines: Mapping[str, tuple[str, int]]) -> list[Position]:
        """From each line's gate, and the number of permits that the worker has there."""
        by_gate: dict[str, tuple[list[str], int]] = {}
        self.on_offer = {}
        for line, (gate, count) in open_lines.items():
            by_gate.setdefault(gate, ([], min(count, MOST_SORTED)))[0].append(line)
            self.on_offer[line] = gate
        positions, self.invited = self.invited, []
        for gate, (lines, count) in by_gate.items():
            if len(lines) > 1:
                lines = [head.lane for head in sorted(self._fronts_of(lines, count))]
            rank, serial, _ = self._latest.get(gate, (-math.inf, 0, ""))
            order = lines[:count] if len(set(lines)) > 1 else lines[:1] * count
            if self._waiters_go_first and any(map(fair_of, order)):
                serial = -len(order)
            positions += [Position(rank, serial + n, line) for n, line in enumerate(order)]
        return positions

    def _fronts_of(self, lines: list[str], count: int) -> list[Position]:
        """Waiters go in order of arrival, but fair ones in their keys' turns."""
        fair = self._fairness.in_turn(Position(0, 0, line) for line in lines if fair_of(line))
        read = [each.lane for each in sorted(fair)[: max(FEW_LANES, count)]]
        others = [line for line in lines if not fair_of(line)]
        found = self._store.heads(count, read + others)
        if not fair:
            return found
        for line in set(read).difference(each.lane for each in found):
            self._fairness.charge(line, 0, 1)  # move an empty line back, so that others get read
        in_turn = self._fairness.in_turn(each for each in found if fair_of(each.lane))
        by_arrival = enumerate(sorted(each for each in found if not fair_of(each.lane)))
        return self._fairness.alternate(in_turn, [Position(0, n, e.lane) for n, e in by_arrival])

    def note_claim(self, jobs: Sequence[Record]) -> None:
        if len(self._latest) > MOST_REMEMBERED:
            self._latest.clear()
        for job in jobs:
            if is_line(job.lane):
                self._took_waiter = monotonic()
                self._latest[self.on_offer[job.lane]] = Position(-job.priority, job.serial, "")

    def note_visit(self, jobs: Sequence[Record], invited_lanes: Collection[str]) -> None:
        self._waiters_go_first = not any(is_line(job.lane) for job in jobs)
        if invited_lanes and jobs:
            rank = min(-job.priority for job in jobs)
            self.invited = [Position(rank, -1, lane) for lane in invited_lanes]

    @property
    def is_busy(self) -> bool:
        return monotonic() - self._took_waiter < BUSY_FOR
