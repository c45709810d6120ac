"""The Redis store. Each write is one script, so no client sees a part of it."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from jobkeel.errors import Conflict
from jobkeel.model.changes import NO_LIMIT, Cell, Changes, KeyRange, Position, Query
from jobkeel.model.lanes import READY_PREFIX, is_line, parse_ready_lane, ready_lane_of
from jobkeel.model.records import Record, State
from jobkeel.stores.protocol import HINT_INTERVAL, LAST_CHARACTER
from jobkeel.stores.redis.commit import Commit
from jobkeel.stores.redis.layout import (
    LANE,
    group_key,
    load_cells,
    load_jobs,
    load_positions,
    parse_group,
)
from jobkeel.stores.redis.search import search
from jobkeel.stores.redis.server import MOST_GROUPS, PAGE, Server, Subscription
from jobkeel.stores.redis.snapshot import read_snapshot

JUST_NOW = 0.001  # seconds: a commit's hint that is this recent does for `notify` too


def _pages(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[start : start + PAGE] for start in range(0, len(items), PAGE))


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self.server = Server(url, prefix)
        self.description = self.server.description
        self._run = self.server.run
        self._hinted = -math.inf  # when a commit last carried a hint

    def migrate(self) -> int:
        self.close()
        before = self.server.migrations
        self.now()  # a new connection checks the server, and migrates the store if it must
        return self.server.migrations - before

    def now(self) -> float:
        seconds, microseconds = self.server.ask("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def commit(self, changes: Changes) -> None:
        commit = Commit(changes)
        hints = commit.fills_lanes and time.monotonic() - self._hinted > HINT_INTERVAL
        arguments = commit.arguments(self.server.channel if hints else None)
        changed = self._run("commit", *arguments, unpacked=commit.values())
        if changed is not None:
            raise Conflict(f"{changed.decode()} changed after it was read, or is taken")
        if hints:
            self._hinted = time.monotonic()

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        wanted = []
        for lane, count in quotas.items():
            if count > 0:
                ready, is_ready = parse_ready_lane(ready_lane_of(lane)), not is_line(lane)
                state = State.READY if is_ready else State.WAITING
                unclaimed = group_key(state, ready.queue, ready.name, None)
                running = group_key(State.RUNNING, ready.queue, ready.name, worker)
                wanted.append((LANE + lane, count, unclaimed, running, is_ready))
        claimed = self._run("claim", worker, until, wanted)
        return [job for stamps, bodies in claimed for job in load_jobs(stamps, bodies)]

    def ready_heads(
        self, prefix: str = READY_PREFIX, after: str = "", limit: int = NO_LIMIT
    ) -> list[Position]:
        found: list[Position] = []
        while (size := min(limit - len(found), PAGE)) > 0:
            start = f"[{LANE}{prefix}" if prefix > after else f"({LANE}{after}"
            bounds = start, f"({LANE}{prefix}{LAST_CHARACTER}", "LIMIT", "0", str(size)
            page = load_positions(self._run("heads", "0", False, bounds))
            found += page
            if len(page) < size:
                break
            after = page[-1].lane
        return found

    def heads(self, depth: int, lanes: Sequence[str]) -> list[Position]:
        replies = self._for_lanes("heads", str(depth - 1), lanes if depth > 0 else ())
        return [position for reply in replies for position in load_positions(reply)]

    def fronts(self, depth: int, lanes: Sequence[str]) -> list[Record]:
        replies = self._for_lanes("fronts", str(depth - 1), lanes if depth > 0 else ())
        return [job for reply in replies for job in load_jobs(*reply)]

    def rank_heads(self, lanes: Sequence[str], ranks: int) -> list[Record]:
        replies = self._for_lanes("ranks", ranks, lanes)
        return [job for reply in replies for job in load_jobs(*reply)]

    def _for_lanes(self, script: str, argument: str | int, lanes: Sequence[str]) -> list[Any]:
        keys = [LANE + lane for lane in lanes]
        return [self._run(script, argument, page) for page in _pages(keys)]

    def lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        bounds = "-inf", repr(math.inf if until is None else until), "LIMIT", "0", str(limit)
        return load_jobs(*self._run("jobs", False, LANE + lane, bounds, True))

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        return [job for page in _pages(ids) for job in load_jobs(*self._run("jobs", page))]

    def search(self, query: Query) -> list[Record]:
        return search(self.server, query)

    def expired(self, now: float, limit: int) -> list[Record]:
        bounds = "-inf", repr(now), "LIMIT", "0", str(limit)
        return load_jobs(*self._run("jobs", False, "expiries", bounds))

    def counts(self) -> dict[tuple[str, State], int]:
        counts: Counter[tuple[str, State]] = Counter()
        start = "-"
        while True:
            groups, sizes = self._run("counts", start, MOST_GROUPS)
            for group, size in zip(groups, sizes, strict=True):
                counts[parse_group(group)] += size
            if len(groups) < MOST_GROUPS:
                return dict(counts)
            start = f"({groups[-1].decode()}"

    def failure_counts(self, limit: int, group: str | None = None) -> dict[str, int]:
        flat = self._run("failures", limit, group is not None and group) if limit > 0 else []
        return {name.decode(): int(n) for name, n in zip(flat[::2], flat[1::2], strict=True)}

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        # A plain command, since a script would copy each value twice more.
        hash, found = self.server.base + "cell-values", []
        for page in _pages(keys):
            found += load_cells(page, self.server.ask("HMGET", hash, *page))
        return found

    def scan_cells(self, prefix: str, limit: int, before: str | None = None) -> list[Cell]:
        return self.scan_ranges([KeyRange(prefix, before)], limit)[0]

    def scan_ranges(self, ranges: Sequence[KeyRange], limit: int) -> list[list[Cell]]:
        bounds = []
        for prefix, before in ranges:
            end = prefix + LAST_CHARACTER
            bounds.append((f"({end if before is None else min(before, end)}", f"[{prefix}"))
        counts, keys, values = self._run("ranges", bounds, str(limit))
        cells = iter(load_cells(map(bytes.decode, keys), values))
        return [list(islice(cells, count)) for count in counts]

    def due_cells(self, until: float, limit: int, prefixes: Sequence[str]) -> list[Cell]:
        keys, values = self._run("due", repr(until), limit, prefixes)
        return load_cells(map(bytes.decode, keys), values)

    def snapshot(self) -> Iterator[Record | Cell]:
        return read_snapshot(self.server)

    def notify(self) -> None:
        if time.monotonic() - self._hinted > JUST_NOW:
            self.server.ask("PUBLISH", self.server.channel, "")

    def listen(self) -> Subscription:
        return Subscription(self.server)

    def tidy(self) -> None:
        """Commits leave nothing behind."""

    def close(self) -> None:
        self.server.close()
