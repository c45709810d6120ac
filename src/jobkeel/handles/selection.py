"""Choosing stored jobs by filters, and going through them page by page."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol, TypedDict, runtime_checkable

from msgspec import structs

from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, IncompleteSearch, WrongState
from jobkeel.handles.criteria import Criteria, Locked
from jobkeel.handles.info import JobInfo
from jobkeel.model import checks
from jobkeel.model.changes import CHUNK, Query, Reader
from jobkeel.model.checks import Duration
from jobkeel.model.records import UNFINISHED, Part, Record, State, parent_label, tag_label
from jobkeel.policy import groups, lifecycle, operations
from jobkeel.policy.unit_of_work import UnitOfWork

Action = Callable[[UnitOfWork, Record], None]
FIRST_SPAN, LONGEST_SPAN = 20_000, 250_000  # serials


@runtime_checkable
class NamedJob(Protocol):
    """A `Job`. Its stored jobs may have any of its names."""

    names: tuple[str, ...]


class Filters(TypedDict, total=False):
    state: str | Iterable[str] | None
    queue: str | None
    name: str | NamedJob | None
    tag: str | None
    batch: str | None
    chain: str | None
    parent: str | None
    older_than: Duration | None  # since it finished or, if it has not, since it was enqueued
    newer_than: Duration | None
    connection: str | None
    args: Mapping[str, object] | None
    context: Mapping[str, object] | None
    correlation_id: str | None
    text: str | None


def _names(given: object) -> tuple[str, ...]:
    if given is None or isinstance(given, str):
        return () if given is None else (given,)
    if not isinstance(given, NamedJob):
        raise ConfigurationError(f"name must be a job or a job's name, got {given!r:.80}")
    return given.names


def _states(given: str | Iterable[str] | None, default: tuple[State, ...]) -> tuple[State, ...]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    try:
        return default if given is None else tuple(map(State, map(str, names)))
    except ValueError:
        raise ConfigurationError(
            f"state must be one of {', '.join(State)}, got {given!r}"
        ) from None


def query_for(filters: Filters, default: tuple[State, ...], connection: Connection) -> Query:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise ConfigurationError(f"Unknown filter {min(unknown)!r}")
    for key in ("queue", "tag", "batch", "chain", "parent"):
        if not isinstance(value := filters.get(key), str | None):
            raise ConfigurationError(f"{key} must be a string, got {value!r:.80}")
    name = next(iter(_names(filters.get("name"))), None)
    tag, batch, chain = filters.get("tag"), filters.get("batch"), filters.get("chain")
    given = {tag_label(""): tag, groups.BATCH: batch, groups.CHAIN: chain}
    given[parent_label("")] = filters.get("parent")
    labels = [prefix + value for prefix, value in given.items() if value is not None]
    if len(labels) > 1:
        raise ConfigurationError("Filter by one of tag, batch, chain and parent")
    texts = [text for text in (filters.get("queue"), name, *labels) if text is not None]
    age = filters.get("older_than")
    before = None if age is None else connection.clock.now() - checks.seconds(age, "older_than")
    states = _states(filters.get("state"), default)
    if not all(checks.is_name(text, 300) for text in texts):
        return Query(states=())  # no job has such a name, and some stores cannot even look for it
    return Query(
        states=states,
        queue=filters.get("queue"),
        name=name,
        label=labels[0] if labels else None,
        finished_before=before,
    )


class Piece(NamedTuple):
    """The matches of one bounded read."""

    jobs: list[Record]
    before: int | None  # the cursor for the rest; None when nothing is left


def _arguments_of(job: Record) -> list[Part]:
    return [job.args_part] if job.args_part else []


def pieces(connection: Connection, query: Query) -> Iterator[Piece]:
    """All that the store finds, newest first. No read goes through more than a span of serials."""
    span = FIRST_SPAN
    while True:
        if query.fragments:
            # The newest job that is left, as pruning leaves long gaps between serials.
            probe = structs.replace(query, fragments=(), after=0, limit=1)
            if not (newest := connection.read(partial(_search, probe))):
                yield Piece([], None)
                return
            after = max(0, newest[0].serial - span)
            query = structs.replace(query, before=newest[0].serial + 1, after=after)
            span = min(4 * span, LONGEST_SPAN)
        while len(stored := connection.read(partial(_search, query))) == query.limit:
            if stored[-1].serial <= query.after:
                break
            yield Piece(stored, stored[-1].serial)
            query = structs.replace(query, before=stored[-1].serial, limit=CHUNK)
        query = structs.replace(query, before=query.after + 1)
        last = [job for job in stored if job.serial > query.after]
        yield Piece(last, query.before if query.after else None)
        if not query.after:
            return


def _search(query: Query, store: Reader) -> list[Record]:
    return store.search(query)


class Selection:
    """The jobs of one connection that match some filters.

    The store filters by state, queue, name and label, and leaves out most other misses.
    """

    def __init__(
        self,
        filters: Filters,
        default: tuple[State, ...],
        connection: Connection,
        *,
        decrypt: bool = True,
    ) -> None:
        self.connection = connection
        query, age = query_for(filters, default, connection), filters.get("newer_than")
        self.criteria = Criteria(filters, decrypt=decrypt)
        self.locked: set[str] = set()  # the encrypted jobs that could not be searched
        self._names = _names(filters.get("name"))
        self._before = math.inf if query.finished_before is None else query.finished_before
        self._since = -math.inf
        if age is not None:
            self._since = connection.clock.now() - checks.seconds(age, "newer_than")
        has_unfinished = any(state in UNFINISHED for state in query.states)
        self.query = structs.replace(
            query,
            name=query.name if len(self._names) == 1 else None,
            finished_before=None if has_unfinished else query.finished_before,
            fragments=self.criteria.fragments(),
        )

    def _has_age_and_name(self, job: Record) -> bool:
        is_named = not self._names or job.name in self._names
        return is_named and self._since <= (job.finished or job.created) < self._before

    def _holds(self, job: Record) -> bool:
        try:
            return self.criteria.matches(job)
        except Locked:
            self.locked.add(job.id)
            return False

    def matches(self, job: Record) -> bool:
        """For a whole record that is stored inside something else."""
        return self._has_age_and_name(job) and self.may_match(job)

    def may_match(self, job: Record) -> bool:
        """Like `matches`, for a draft that has no age yet."""
        return self.query.matches(job) and self._holds(job)

    def _matching(self, stored: list[Record]) -> list[Record]:
        found = list(filter(self._has_age_and_name, stored))
        if not self.criteria:
            return found
        loaded = (
            self.connection.whole(found, _arguments_of) if self.criteria.needs_arguments else found
        )
        ids = {job.id for job in loaded if self._holds(job)}
        return [job for job in found if job.id in ids]

    def pieces(self, before: int | None = None, first: int = CHUNK) -> Iterator[Piece]:
        """The matches as they are stored, without their parts. `first` limits the first read."""
        query = structs.replace(self.query, before=before, limit=min(first, CHUNK))
        for stored, cursor in pieces(self.connection, query):
            yield Piece(self._matching(stored), cursor)

    def read(self, most: int) -> list[Record]:
        found: list[Record] = []
        for piece in self.pieces(first=most) if most else ():
            found += piece.jobs
            if len(found) >= most:
                break
        return list(self.connection.whole(found[:most]))

    def act(self, action: Action) -> int:
        """Act page by page, and return on how many. Jobs in the wrong state are left."""

        def apply(unit: UnitOfWork, jobs: list[Record]) -> int:
            count = 0
            lifecycle.preload(unit, jobs)
            for record in reversed(jobs):
                with suppress(WrongState):
                    action(unit, record)
                    count += 1
            return count

        def decide(unit: UnitOfWork, page: Query) -> tuple[list[Record], int]:
            stored = unit.stale_page(page)  # it acts on what matched at this moment
            return stored, apply(unit, self._matching(stored))

        def decide_again(unit: UnitOfWork, found: list[Record]) -> int:
            current = unit.stale_jobs(job.id for job in found)  # each write checks its own job
            same = [current[job.id] for job in found if job.id in current]
            return apply(unit, self._matching(list(filter(self.query.matches, same))))

        transact = partial(self.connection.transact, patience=60)
        if self.criteria:  # a conflict must not repeat a long search
            matches = (piece.jobs for piece in self.pieces() if piece.jobs)
            return sum(transact(partial(decide_again, found=jobs)) for jobs in matches)
        page, total = structs.replace(self.query, limit=CHUNK), 0
        while True:
            stored, count = self.connection.transact(partial(decide, page=page), patience=60)
            total += count
            if len(stored) < CHUNK:
                return total
            page = structs.replace(page, before=stored[-1].serial)


def refuse_incomplete(selections: Iterable[Selection], found: list[JobInfo] | int) -> None:
    """`found` is the matches among the other jobs, or the number that were acted on."""
    if locked := sum(len(each.locked) for each in selections):
        raise IncompleteSearch(locked, found)


def _cancel_newcomer(unit: UnitOfWork, job: Record) -> None:
    if job.cancelling:
        raise WrongState(f"Job {job.id} is being cancelled.")
    operations.cancel(unit, job)


def cancel_matching(connection: Connection, filters: Filters) -> int:
    return cancel_selected(Selection(filters, UNFINISHED, connection))


def cancel_selected(selection: Selection) -> int:
    total = count = selection.act(operations.cancel)
    # Between two pages, a step may have added others, which are newer than the cursor.
    while count and (selection.query.label or "").startswith(groups.CHAIN):
        count = selection.act(_cancel_newcomer)
        total += count
    return total
