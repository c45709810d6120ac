"""Choosing stored jobs by filters, and going through them page by page."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypedDict

from msgspec import structs

from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, WrongState
from jobkeel.model import checks
from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.checks import Duration
from jobkeel.model.records import UNFINISHED, Record, State, tag_label
from jobkeel.policy import groups, lifecycle, operations
from jobkeel.policy.unit_of_work import UnitOfWork

Action = Callable[[UnitOfWork, Record], None]


class Filters(TypedDict, total=False):
    state: str | Iterable[str] | None
    queue: str | None
    name: str | None
    tag: str | None
    batch: str | None
    chain: str | None
    older_than: Duration | None  # since it finished or, if it has not, since it was enqueued
    newer_than: Duration | None
    connection: str | None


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
    tag, batch, chain = filters.get("tag"), filters.get("batch"), filters.get("chain")
    given = {tag_label(""): tag, groups.BATCH: batch, groups.CHAIN: chain}
    labels = [prefix + value for prefix, value in given.items() if value is not None]
    if len(labels) > 1:
        raise ConfigurationError("Filter by one of tag, batch and chain")
    texts = [
        text for text in (filters.get("queue"), filters.get("name"), *labels) if text is not None
    ]
    age = filters.get("older_than")
    before = None if age is None else connection.clock.now() - checks.seconds(age, "older_than")
    states = _states(filters.get("state"), default)
    if not all(checks.is_name(text, 300) for text in texts):
        return Query(states=())  # no job has such a name, and some stores cannot even look for it
    return Query(
        states=states,
        queue=filters.get("queue"),
        name=filters.get("name"),
        label=labels[0] if labels else None,
        finished_before=before,
    )


class Selection:
    """The jobs of one connection that match some filters. The store filters by all but age."""

    def __init__(self, filters: Filters, default: tuple[State, ...], connection: Connection):
        self.connection = connection
        query, age = query_for(filters, default, connection), filters.get("newer_than")
        self._before = math.inf if query.finished_before is None else query.finished_before
        self._since = -math.inf
        if age is not None:
            self._since = connection.clock.now() - checks.seconds(age, "newer_than")
        has_unfinished = any(state in UNFINISHED for state in query.states)
        self._query = structs.replace(query, finished_before=None) if has_unfinished else query

    def _of_age(self, found: list[Record]) -> list[Record]:
        return [job for job in found if self._since <= (job.finished or job.created) < self._before]

    def read(self, most: int) -> list[Record]:
        page, found = structs.replace(self._query, limit=min(most, CHUNK)), list[Record]()
        while len(found) < most:
            stored = self.connection.read(lambda store: store.search(page))  # noqa: B023
            found += self._of_age(stored)
            if len(stored) < page.limit:
                break
            page = structs.replace(page, before=stored[-1].serial, limit=CHUNK)
        return list(self.connection.whole(found[:most]))

    def act(self, action: Action) -> int:
        """Act page by page, and return on how many. Jobs in the wrong state are left."""

        def decide(unit: UnitOfWork, page: Query) -> tuple[list[Record], int]:
            stored, count = unit.stale_page(page), 0  # it acts on what matched at this moment
            lifecycle.preload(unit, stored)
            for record in reversed(self._of_age(stored)):
                with suppress(WrongState):
                    action(unit, record)
                    count += 1
            return stored, count

        page, total = structs.replace(self._query, limit=CHUNK), 0
        while True:
            stored, count = self.connection.transact(partial(decide, page=page), patience=60)
            total += count
            if len(stored) < CHUNK:
                return total
            page = structs.replace(page, before=stored[-1].serial)


def _cancel_newcomer(unit: UnitOfWork, job: Record) -> None:
    if job.cancelling:
        raise WrongState(f"Job {job.id} is being cancelled.")
    operations.cancel(unit, job)


def cancel_matching(connection: Connection, filters: Filters) -> int:
    total = count = Selection(filters, UNFINISHED, connection).act(operations.cancel)
    # Between two pages, a step may have added others, which are newer than the cursor.
    while count and filters.get("chain") is not None:
        count = Selection(filters, UNFINISHED, connection).act(_cancel_newcomer)
        total += count
    return total
