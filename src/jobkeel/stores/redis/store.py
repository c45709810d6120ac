"""The Redis store. Each method is one script, so each sees and leaves a whole state."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from jobkeel.errors import Conflict
from jobkeel.model.changes import Cell, Changes, Position, Query
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.model.records import FINISHED, Record, State
from jobkeel.stores.protocol import HINT_INTERVAL, LAST_CHARACTER
from jobkeel.stores.ranks import step_through_ranks
from jobkeel.stores.redis.commit import Commit
from jobkeel.stores.redis.layout import (
    LANE,
    SERIAL_WIDTH,
    group_key,
    label_key,
    load_cells,
    load_jobs,
    load_positions,
    parse_group,
)
from jobkeel.stores.redis.server import Server, Subscription

PAGE = 2000  # a script holds up every other client, so none reads more than it must
MOST_BY_PREFIX = 20_000  # an id prefix with more matches is quicker to find among the newest jobs
JUST_NOW = 0.001


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self.server = Server(url, prefix)
        self.description = self.server.description
        self._run = self.server.run
        self._hinted = -math.inf  # when a commit last carried a hint

    def migrate(self) -> int:
        self.close()
        self.now()  # a new connection checks the server and writes down the format
        return 0

    def now(self) -> float:
        seconds, microseconds = self.server.ask("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def commit(self, changes: Changes) -> None:
        commit = Commit(changes)
        hints = commit.fills_lanes and time.monotonic() - self._hinted > HINT_INTERVAL
        changed = self._run("commit", *commit.arguments(self.server.channel if hints else None))
        if changed is not None:
            raise Conflict(f"{changed.decode()} changed after it was read, or is taken")
        if hints:
            self._hinted = time.monotonic()

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        wanted = []
        for lane, count in quotas.items():
            if count > 0:
                queue, name, *_ = parse_ready_lane(lane)
                ready = group_key(State.READY, queue, name, None)
                running = group_key(State.RUNNING, queue, name, worker)
                wanted.append((LANE + lane, count, ready, running))
        claimed = self._run("claim", worker, until, wanted)
        return [job for stamps, bodies in claimed for job in load_jobs(stamps, bodies)]

    def ready_heads(self) -> list[Position]:
        return load_positions(self._run("heads", 1, False))

    def heads(self, depth: int, lanes: Sequence[str]) -> list[Position]:
        keys = [LANE + lane for lane in lanes]
        return load_positions(self._run("heads", depth, keys)) if depth else []

    def rank_heads(self, lanes: Sequence[str], ranks: int) -> list[Record]:
        return step_through_ranks(
            lanes, ranks, lambda lane, rank: self._between(lane, f"({rank!r}", "inf", 1)
        )

    def lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        return self._between(lane, "-inf", repr(math.inf if until is None else until), limit)

    def _between(self, lane: str, lowest: str, highest: str, limit: int) -> list[Record]:
        bounds = lowest, highest, "LIMIT", "0", str(limit)
        return load_jobs(*self._run("jobs", False, "ZRANGEBYSCORE", LANE + lane, bounds, True))

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        found = []
        for start in range(0, len(ids), PAGE):
            found += load_jobs(*self._run("jobs", ids[start : start + PAGE]))
        return found

    def search(self, query: Query) -> list[Record]:
        if query.id_prefix is not None:
            bounds = f"[{query.id_prefix}", f"({query.id_prefix}{LAST_CHARACTER}"
            if self.server.ask("ZLEXCOUNT", self.server.base + "ids", *bounds) <= MOST_BY_PREFIX:
                jobs = load_jobs(*self._run("jobs", False, "ZRANGEBYLEX", "ids", bounds))
                jobs.sort(key=attrgetter("serial"), reverse=True)
                return list(filter(query.matches, jobs))[: query.limit]
        found: list[Record] = []
        before, size = query.before, min(query.limit, PAGE)
        while len(found) < query.limit:
            page = self._newest(query, before, size)
            found += filter(query.matches, page)
            if len(page) < size:
                break
            before, size = page[-1].serial, min(4 * size, PAGE)
        return found[: query.limit]

    def _newest(self, query: Query, before: int | None, size: int) -> list[Record]:
        states = [s for s in query.states if query.finished_before is None or s in FINISHED]
        fields = [False if f is None else f for f in (query.queue, query.name, query.worker)]
        labels = query.label is not None and {label_key(state, query.label) for state in states}
        # No serial is as long as the width allows, so a longer cursor is past them all.
        is_open = before is None or before >= 10**SERIAL_WIDTH
        below = "+" if is_open else f"({before:0{SERIAL_WIDTH}}"
        wanted = dict.fromkeys(map(str, states), True)
        return load_jobs(*self._run("newest", wanted, *fields, labels, below, size))

    def expired(self, now: float, limit: int) -> list[Record]:
        bounds = "-inf", repr(now), "LIMIT", "0", str(limit)
        return load_jobs(*self._run("jobs", False, "ZRANGEBYSCORE", "expiries", bounds))

    def counts(self) -> dict[tuple[str, State], int]:
        counts: Counter[tuple[str, State]] = Counter()
        for group, count in self._run("counts"):
            counts[parse_group(group)] += count
        return dict(counts)

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        found = []
        for start in range(0, len(keys), PAGE):
            found += load_cells(*self._run("cells", keys[start : start + PAGE]))
        return found

    def scan_cells(self, prefix: str, limit: int, before: str | None = None) -> list[Cell]:
        end = min(filter(None, (before, prefix + LAST_CHARACTER)))
        bounds = f"({end}", f"[{prefix}", "LIMIT", "0", str(limit)
        return load_cells(*self._run("cells", False, bounds))

    def due_cells(self, until: float, limit: int, prefixes: Sequence[str]) -> list[Cell]:
        return load_cells(*self._run("due", repr(until), limit, prefixes))

    def snapshot(self) -> Iterator[Record | Cell]:
        versions, cells, stamps, bodies = self.server.whole_hashes(
            "cell-versions", "cells", "stamps", "bodies"
        )
        yield from load_cells(versions, versions.values(), map(cells.__getitem__, versions))
        for job_id in sorted(stamps, key=stamps.__getitem__):
            yield from load_jobs([stamps[job_id]], [bodies.pop(job_id)])

    def notify(self) -> None:
        if time.monotonic() - self._hinted > JUST_NOW:
            self.server.ask("PUBLISH", self.server.channel, "")

    def listen(self) -> Subscription:
        return Subscription(self.server)

    def tidy(self) -> None:
        """Commits leave nothing behind."""

    def close(self) -> None:
        self.server.close()
