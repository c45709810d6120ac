"""Knowing where the ready lanes begin, at a cost that does not grow with their number.

Up to a page of lanes is read anew for each look. With more, the worker goes round them a page at
a time and remembers their heads. A remembered head can only be too early, so reading the first
few again before a claim gives the true order.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from time import monotonic

from jobkeel.model.changes import Position
from jobkeel.model.lanes import READY_PREFIX, lanes_of_queue
from jobkeel.stores.protocol import Store

PAGE = 1000
PAGE_INTERVAL = 0.25  # while it has work from the pages that it has read
FEW = 64  # lanes in all. A worker for some queues reads so few in one go, and skips the others
ASK_AGAIN_AFTER = 10.0  # whether there are few


class _Round:
    """The progress of one pass, page by page, through the lanes that have a prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.after = ""
        self.is_long = False  # it takes more than one page
        self.read_at = 0.0


class Heads:
    def __init__(
        self,
        store: Store,
        queues: Sequence[str],
        group_of: Callable[[str], Hashable | None],
        place: Callable[[Position], Position] = lambda head: head,
    ) -> None:
        """`group_of` says which lanes compete with each other, or None for one to leave alone.

        `place` gives the position by which a head competes.
        """
        self._place = place
        self._store = store
        self._group_of = group_of
        prefixes = [lanes_of_queue(queue) for queue in queues] or [READY_PREFIX]
        self._rounds = [_Round(prefix) for prefix in prefixes]
        self._many_until = 0.0
        self._known: dict[str, Position] = {}
        # In order. An entry that is no longer in `_known` is dropped when it is met.
        self._ordered: defaultdict[Hashable, list[Position]] = defaultdict(list)
        self.is_fresh = False  # every head was read in the latest `read`

    @property
    def has_unread(self) -> bool:
        return any(each.after for each in self._rounds)

    def __contains__(self, lane: str) -> bool:
        return lane in self._known

    def groups(self) -> list[Hashable]:
        return [group for group in list(self._ordered) if self.first(group, 1)]

    def read(self) -> None:
        now = monotonic()
        if len(self._rounds) > 1 and now >= self._many_until:
            if len(heads := self._store.ready_heads(limit=FEW)) < FEW:
                prefixes = tuple(each.prefix for each in self._rounds)
                self._replace_all([head for head in heads if head.lane.startswith(prefixes)])
                return
            self._many_until = now + ASK_AGAIN_AFTER
        found: list[Position] = []
        for each in self._rounds:
            # An idle worker reads the remaining pages without a pause, but waits to start anew.
            is_due = now - each.read_at >= PAGE_INTERVAL or (each.after and not self._known)
            if is_due or not each.is_long:
                page = self._store.ready_heads(each.prefix, each.after, PAGE)
                each.is_long = bool(each.after) or len(page) == PAGE
                each.after, each.read_at = page[-1].lane if len(page) == PAGE else "", now
                found += page
        if any(each.is_long for each in self._rounds):
            self._add(found)
            self.is_fresh = False
        else:
            self._replace_all(found)

    def add_unread(self, jobs: Sequence[Position]) -> None:
        """Take these ready jobs as the heads of lanes that had none at the last read."""
        self._add([job for job in sorted(jobs, reverse=True) if job.lane not in self._known])
        self.is_fresh = False

    def _replace_all(self, heads: list[Position]) -> None:
        self._known, self._ordered = {}, defaultdict(list)
        self._add(heads)
        self.is_fresh = True

    def _add(self, heads: list[Position]) -> None:
        changed = set()
        for head in map(self._place, heads):
            if self._known.get(head.lane) != head and (group := self._group_of(head.lane)):
                self._known[head.lane] = head
                self._ordered[group].append(head)
                changed.add(group)
        for group in changed:
            current = [head for head in self._ordered[group] if self._known.get(head.lane) is head]
            self._ordered[group] = sorted(current)

    def first(self, group: Hashable, count: int) -> list[Position]:
        """The group's earliest heads, as far as they are known."""
        ordered, found, passed = self._ordered[group], list[Position](), 0
        for head in ordered:
            if len(found) == count:
                break
            passed += 1
            if self._known.get(head.lane) is head:
                if self._group_of(head.lane) == group:
                    found.append(head)
                else:  # such as a queue that has been paused since
                    del self._known[head.lane]
        ordered[:passed] = found
        return found

    def update(self, lanes: Sequence[str], positions: list[Position]) -> None:
        """Take in what was read of these lanes. Those that it does not show are empty."""
        heads = {position.lane: position for position in sorted(positions, reverse=True)}
        for lane in lanes:
            if (head := heads.get(lane)) is None:
                self._known.pop(lane, None)
            elif (head := self._place(head)) != self._known.get(lane) and (
                group := self._group_of(lane)
            ):
                self._known[lane] = head
                insort(self._ordered[group], head)
