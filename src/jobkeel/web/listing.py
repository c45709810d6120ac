"""Listings, newest first. A cursor holds each connection's last listed serial."""

import heapq
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

from msgspec.structs import replace

from jobkeel.app.application import App
from jobkeel.engine.connection import Connection, distinct
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.selection import Filters, query_for
from jobkeel.model.changes import Query
from jobkeel.model.records import Record, State
from jobkeel.stores.protocol import Store

CURSOR = r"^([0-9]{1,18}(-[0-9]{1,18})*)?$"
Alternatives = Callable[[Query], Iterable[Query]]


class Page(NamedTuple):
    jobs: list[JobInfo]
    next_cursor: str | None


def filters_from(**parameters: str) -> Filters:
    """An empty query parameter counts as absent."""
    return cast(Filters, {name: value or None for name, value in parameters.items()})


def page(
    app: App,
    filters: Filters,
    cursor: str | None,
    limit: int,
    alternatives: Alternatives = lambda query: [query],
) -> Page:
    """The jobs after `cursor` that match any of the `alternatives` to the filters' query."""

    def newest(connection: Connection) -> list[JobInfo]:
        query = query_for(filters, tuple(State), connection)
        query = replace(query, before=positions[connection.name] or None, limit=limit + 1)
        found = connection.read(partial(_any_of, query, list(alternatives(query))))
        ordered = sorted({job.serial: job for job in found}.items(), reverse=True)
        return [
            JobInfo(job, app.registry, connection.name, connection.with_parts) for _, job in ordered
        ]

    connections = distinct(app.connections())
    serials = [int(serial) for serial in re.findall("[0-9]+", cursor or "")]
    serials += [0] * len(connections)
    positions = {each.name: serial for each, serial in zip(connections, serials, strict=False)}
    merged = heapq.merge(*map(newest, connections), key=lambda job: job.created, reverse=True)
    jobs = list(islice(merged, limit))
    positions.update((job.connection, job.record.serial) for job in jobs)
    return Page(jobs, "-".join(map(str, positions.values())) if next(merged, None) else None)


def _any_of(query: Query, alternatives: list[Query], store: Store) -> list[Record]:
    return [job for each in alternatives for job in store.search(each)]


def batch_page(app: App, cursor: str, limit: int) -> tuple[list[BatchInfo], str | None]:
    found = app.batches(limit + 1, cursor or None)
    return found[:limit], found[limit - 1].id if len(found) > limit else None
