"""Searches. The server gives candidates from its sets, and `Query.matches` picks among them."""

from collections.abc import Iterator

from jobkeel.model.changes import Query
from jobkeel.model.lanes import SEPARATOR
from jobkeel.model.records import FINISHED, Record, State
from jobkeel.stores.protocol import LAST_CHARACTER
from jobkeel.stores.redis.layout import ALL_GROUPS, GROUP, SERIAL_WIDTH, label_keys, load_jobs
from jobkeel.stores.redis.server import MOST_GROUPS, PAGE, Server

MOST_BY_PREFIX = 20_000  # an id prefix with more matches is quicker to find among the newest jobs


def search(server: Server, query: Query) -> list[Record]:
    found: list[Record] = []
    if query.limit > 0:
        ids = _ids_with_prefix(server, query)
        pages = _newest(server, query) if ids is None else _by_id(server, ids, query.limit)
        for page in pages:
            found += filter(query.matches, page)
            if len(found) >= query.limit:
                break
    return found[: query.limit]


def _page_sizes(limit: int) -> Iterator[int]:
    size = min(limit, PAGE)
    while True:
        yield size
        size = min(4 * size, PAGE)


def _ids_with_prefix(server: Server, query: Query) -> list[str] | None:
    """Highest serial first. None if the query has no id prefix, or too many ids have it."""
    if query.id_prefix is None:
        return None
    bounds = server.base + "ids", f"[{query.id_prefix}", f"({query.id_prefix}{LAST_CHARACTER}"
    if server.ask("ZLEXCOUNT", *bounds) > MOST_BY_PREFIX:
        return None
    ids = server.ask("ZRANGEBYLEX", *bounds)
    stamps = server.ask("HMGET", server.base + "job-stamps", *ids) if ids else []
    stored = [(stamp, id) for stamp, id in zip(stamps, ids, strict=True) if stamp]
    return [id.decode() for _, id in sorted(stored, reverse=True)]


def _by_id(server: Server, ids: list[str], limit: int) -> Iterator[list[Record]]:
    start, sizes = 0, _page_sizes(limit)
    while page := ids[start : start + next(sizes)]:
        yield load_jobs(*server.run("jobs", page))
        start += len(page)


def _newest(server: Server, query: Query) -> Iterator[list[Record]]:
    # Many groups take several scripts. They are read in the order in which a job passes through
    # the states, so that a job that moves on between two scripts is seen by the second.
    states = [state for state in State if state in query.states]
    if query.finished_before is not None:
        states = [state for state in states if state in FINISHED]
    labels = query.label is not None and label_keys(states, query.label)
    ranges = [] if _label_is_enough(query) else [_range(state, query) for state in states]
    # No serial is as long as the width allows, so a longer cursor is past them all.
    before = None if query.before is None or query.before >= 10**SERIAL_WIDTH else query.before
    # Lua's MessagePack has no bytes. Only a last character that was cut in two can be lost.
    fragments = [(each.data.decode(errors="ignore"), each.any_case) for each in query.fragments]
    for size in _page_sizes(PAGE if fragments else query.limit):
        below = "+" if before is None else f"({before:0{SERIAL_WIDTH}}"
        left: list[list[str]] = ranges
        best: list[str] = []
        while True:
            sources = labels, _register(query), left, MOST_GROUPS
            unread, *reply = server.run("newest", *sources, below, size, best, fragments)
            if not unread:
                break
            left = [[bound.decode() for bound in bounds] for bounds in unread]
            best = [entry.decode() for entry in reply[0]]
        before, jobs = reply
        yield load_jobs(*jobs)
        if before is None or before <= query.after:
            return


def _label_is_enough(query: Query) -> bool:
    """Whether nearly all that the label's sets hold will match."""
    if query.label is None or (query.queue, query.name, query.worker) != (None, None, None):
        return False
    # Running jobs share their sets with the unclaimed jobs, which may be far more.
    states = query.states
    return State.RUNNING not in states or (State.READY in states and State.WAITING in states)


def _register(query: Query) -> str:
    if query.worker is not None:
        return f"groups:worker:{query.worker}"
    return ALL_GROUPS if query.name is None else f"groups:name:{query.name}"


def _range(state: State, query: Query) -> list[str]:
    prefix = GROUP + state + SEPARATOR + ("" if query.queue is None else query.queue + SEPARATOR)
    return [f"[{prefix}", f"({prefix}{LAST_CHARACTER}"]
