"""The permits that one worker holds. Only one thread may use this."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from jobkeel.engine.connection import Connection
from jobkeel.errors import Conflict
from jobkeel.model.changes import Cell
from jobkeel.model.lanes import line_of
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.policy import visits
from jobkeel.policy.shares import Share
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.visits import Request, Result, Visitor

Decide = Callable[[UnitOfWork], Result]
TRUSTED_FOR = 0.3  # seconds for which a worker spends its share without reading the gate again
_FAILURES = (Ending.FAILED, Ending.TIMED_OUT)


class Permits:
    def __init__(self, connection: Connection, visitor: Visitor) -> None:
        self._connection = connection
        self._visitor = visitor
        self._shares: dict[str, Share] = {}
        self._in_doubt: dict[str, Limit] = {}  # gates that a commit with no reply may have changed
        self._seen: dict[str, Cell | None] = {}  # as the latest visit to the store left them
        self._seen_until = 0.0
        # By job and claim: its limits, each with whether it has a permit of it
        self._granted: dict[tuple[str, int], dict[Limit, bool]] = {}

    @property
    def is_idle(self) -> bool:
        return not self._shares and not self._in_doubt

    @property
    def has_lines(self) -> bool:
        return any(share.lines for share in self._shares.values())

    def is_using(self, gate: str) -> bool:
        return gate in self._shares and self._shares[gate].count > 0

    def visit(
        self, requests: Sequence[Request] = (), places: int = 0, *, keeps_spare: bool = True
    ) -> Result:
        """Get permits for claimed jobs, and tell the gates whatever is due."""
        now = self._connection.clock.now()
        needed = {limit.gate: limit for job, own, _ in requests for limit in (*job.limits, *own)}
        known = {key: Share(limit) for key, limit in self._in_doubt.items()} | {
            key: share
            for key, share in self._shares.items()
            if key in needed
            or key in self._in_doubt
            or share.visit_by() <= now
            or (share.count > share.busy and not keeps_spare)
        }
        if not known and not requests:
            return Result([], [], {})
        decide = partial(
            visits.visit,
            visitor=self._visitor,
            known=known,
            requests=requests,
            places=places,
            keeps_spare=keeps_spare,
        )
        limits = [*needed.values(), *(share.limit for share in known.values())]
        try:
            result = self._from_memory(decide, limits) if keeps_spare else None
            result = result or self._from_store(decide)
        except Conflict:
            raise
        except Exception:
            self._in_doubt |= needed | {key: share.limit for key, share in known.items()}
            for share in known.values():
                # The commit may or may not have happened. No gate holds -1, so the next visit sees
                # a mismatch, and takes the count from the store.
                share.count, share.tokens = -1, []
            raise
        self._in_doubt.clear()
        self._remember(result)
        return result

    def forget_seen(self, before: float) -> None:
        if self._seen_until - TRUSTED_FOR < before:
            self._seen = {}

    def _from_memory(self, decide: Decide, limits: list[Limit]) -> Result | None:
        """Decide on the gates as they were last read. None if that is too old, or needs a write."""
        if time.monotonic() > self._seen_until or any(
            each.gate not in self._seen or each.kind == "breaker" or each.is_exclusive
            for each in limits
        ):
            return None
        unit = self._connection.unit_of_work()
        unit.assume_cells(self._seen)
        result = decide(unit)
        return None if unit.after or unit.changed_cells else result

    def _from_store(self, decide: Decide) -> Result:
        self._seen, self._seen_until = {}, time.monotonic() + TRUSTED_FOR
        result, unit = self._connection.transact(lambda unit: (decide(unit), unit), yields=True)
        self._seen = unit.known_cells()
        return result

    def _remember(self, result: Result) -> None:
        for job, limits, _ in result.granted:
            self._granted[job.id, job.claim] = {
                limit: limit.kind != "breaker" or result.shares[limit.gate].busy > 0
                for limit in limits
            }
        self._shares |= result.shares
        for key in [key for key, share in result.shares.items() if share.is_empty]:
            del self._shares[key]

    def started(self, job: Record, moment: float) -> None:
        """Turn the job's rate permits into starts. Too early a `moment` lets a rate be exceeded."""
        held = self._granted.get((job.id, job.claim), {})
        for limit in [limit for limit in held if limit.kind == "rate"]:
            del held[limit]
            share = self._shares.setdefault(limit.gate, Share(limit))
            cost = 1 if limit.cost is None else limit.cost
            share.busy -= cost
            share.starts.append((moment, cost))

    def ended(self, job: Record, ending: Ending, started_by: float) -> None:
        """Free the job's permits, and note its verdict for its breakers."""
        if ending is not Ending.RETURNED:
            self.started(job, started_by)
        for limit, has_permit in self._granted.pop((job.id, job.claim), {}).items():
            if limit.kind == "breaker" and (ending is Ending.SUCCEEDED or ending in _FAILURES):
                share = self._shares.setdefault(limit.gate, Share(limit))
                share.verdicts.append((ending in _FAILURES, has_permit))
            # A job that still holds a cost never started. A start of cost 0 prompts the visit that
            # gives its room back.
            if limit.cost is not None:
                share = self._shares.setdefault(limit.gate, Share(limit))
                share.busy -= limit.cost
                share.starts.append((self._connection.clock.now(), 0))
            elif has_permit:
                share = self._shares[limit.gate]
                share.busy, share.freed = share.busy - 1, self._connection.clock.now()
                share.empty_lines = ()
                if limit.kind == "rate":
                    share.tokens.insert(0, share.freed)

    def open_lines(self, now: float) -> dict[str, tuple[str, int]]:
        """The lines that it has permits for, each with its gate and how many it can take there."""
        found: dict[str, tuple[str, int]] = {}
        for key, share in self._shares.items():
            if share.lines and share.limit.kind != "breaker":
                room = max(0, share.room) if share.limit.kind == "concurrency" else 0
                if (count := share.spare(now) + room) > 0:
                    lines = (line_of(key, lane) for lane in share.lines)
                    found |= {line: (key, count) for line in lines if line not in share.empty_lines}
        return found

    def found_empty(self, gate: str, line: str) -> None:
        """A gate lists a line for a while after it has emptied, and it must not hold up others."""
        if share := self._shares.get(gate):
            share.room, share.empty_lines = 0, (*share.empty_lines, line)

    def next_moment(self, now: float) -> float:
        """When a gate must be visited, or a borrowed permit becomes good."""
        if self._in_doubt:
            return now
        moments = [share.visit_by() for share in self._shares.values()]
        for share in self._shares.values():
            moments += [token for token in share.tokens if token > now and share.lines][:1]
        return min(moments, default=math.inf)
