"""Looking at limits, and changing them while workers run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import islice
from typing import Any, get_args, get_type_hints

from jobkeel.definitions.limits import DeclaredLimits
from jobkeel.engine.connection import Connection, distinct
from jobkeel.errors import ConfigurationError
from jobkeel.handles.showing import as_json, moment
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, chunked
from jobkeel.model.encryption import has_keys, keyed_digests
from jobkeel.model.ids import digest
from jobkeel.model.lanes import line_of
from jobkeel.model.records import Limit
from jobkeel.policy.gates import FOR_EVER, GATE, Gate

KINDS = get_args(get_type_hints(Limit)["kind"])
SHORT_LINE, MOST_COUNTED = 50, 100_000
MOST_READ = 5000  # gates, for an answer that must be quick
LONGEST_LABEL, HIGHEST = 200, 10**9


@dataclass(frozen=True)
class LimitInfo:
    key: str  # empty if it is an encrypted job's
    kind: str | None  # None for a key that has orders, and that no job has reached yet
    connection: str
    limit: int | None  # in force
    override: int | None
    per: float | None  # a rate's window
    used: int  # permits that workers hold, or what counts against a rate's window
    waiting: int  # counted up to 100,000 for each kind of job
    paused: bool
    paused_until: datetime | None
    opens: datetime | None  # when time alone lets a waiter pass

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(asdict(self))
        return plain


def limits_named(key: str, declared: DeclaredLimits) -> list[Limit]:
    """One for each gate that a job with this key could meet."""
    if not isinstance(key, str) or not key:
        raise ConfigurationError(f"A limit's key is text such as 'webhook:7', got {key!r:.80}")
    found = []
    for kind in KINDS:
        is_secret, plain = declared.may_be_secret(kind, key), digest(kind, key)
        label = "" if is_secret else key[:LONGEST_LABEL].encode(errors="replace").decode()
        digests = [plain, *keyed_digests(plain)] if is_secret or has_keys() else [plain]
        found += [Limit(kind, GATE + each, label, 0, 0.0) for each in digests]
    return found


def _pages(connection: Connection) -> Iterator[list[Gate]]:
    for page in connection.cell_pages(GATE, CHUNK):
        yield [cell_value(cell, Gate) for cell in page]


def _waiters(connection: Connection, gates: list[Gate]) -> Counter[str]:
    owners = {line_of(gate.key, lane): gate.key for gate in gates for lane in gate.lines}
    lines, lengths = list(owners), Counter[str]()
    for chunk in chunked(lines):
        heads = connection.store.heads(SHORT_LINE, chunk)
        lengths.update(head.lane for head in heads)
    totals = Counter[str]()
    for line, length in lengths.items():
        is_long = length == SHORT_LINE
        totals[owners[line]] += (
            len(connection.store.heads(MOST_COUNTED, [line])) if is_long else length
        )
    return totals


def read(connection: Connection) -> list[LimitInfo]:
    return _infos(connection, _pages(connection))


def busiest(connections: Iterable[Connection], most: int) -> tuple[list[LimitInfo], bool]:
    """The limits with the most waiters among `MOST_READ` of each store, and whether that is all."""
    found, is_complete = list[LimitInfo](), True
    for connection in distinct(connections):
        pages = _pages(connection)
        found += _infos(connection, islice(pages, MOST_READ // CHUNK))
        is_complete = is_complete and next(pages, None) is None
    found.sort(key=lambda info: (-info.waiting, info.key, info.kind or ""))
    return found[:most], is_complete and len(found) <= most


def of_key(
    connections: Iterable[Connection], key: str, declared: DeclaredLimits
) -> list[LimitInfo]:
    """The limits that have this key, without reading any others."""
    keys, found = [limit.gate for limit in limits_named(key, declared)], list[LimitInfo]()
    for connection in distinct(connections):
        cells = connection.read(lambda store: store.cells(keys))
        found += _infos(connection, [[cell_value(cell, Gate) for cell in cells]])
    return found


def _infos(connection: Connection, pages: Iterable[list[Gate]]) -> list[LimitInfo]:
    now, reached, ordered = connection.clock.now(), list[LimitInfo](), dict[str, LimitInfo]()
    for page in pages:
        waiting = _waiters(connection, page)
        for gate in page:
            gate.end_lapsed_pause(now)
            info = _info(gate, connection.name, waiting[gate.key], now)
            if info.kind is not None:
                reached.append(info)
            elif info.override is not None or (info.paused and info.key not in ordered):
                ordered[info.key] = info
    keys = {info.key for info in reached}
    return reached + [info for key, info in ordered.items() if key not in keys]


def _info(gate: Gate, connection: str, waiting: int, now: float) -> LimitInfo:
    limit, in_window = gate.limit, sum(count for until, count in gate.starts if until > now)
    return LimitInfo(
        key=limit.label,
        kind=limit.kind if limit.count else None,
        connection=connection,
        limit=gate.count if limit.count else gate.override,
        override=gate.override,
        per=limit.seconds if limit.count and limit.kind == "rate" else None,
        used=sum(gate.shares.values()) + in_window,
        waiting=waiting,
        paused=gate.paused_until is not None,
        paused_until=moment(None if gate.paused_until == FOR_EVER else gate.paused_until),
        opens=moment(gate.next_opening(now)),
    )
