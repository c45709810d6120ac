"""Listings, newest first. A cursor holds each connection's last listed serial."""

import heapq
import re
from itertools import islice
from typing import NamedTuple, cast

from msgspec.structs import replace

from jobkeel.app.application import App
from jobkeel.engine.connection import Connection, distinct
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.selection import Filters, query_for
from jobkeel.model.records import State

CURSOR = r"^([0-9]{1,18}(-[0-9]{1,18})*)?$"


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
    label: str | None = None,
) -> Page:
    """The jobs after `cursor` that match the filters and, if it is given, have this label."""

    def newest(connection: Connection) -> list[JobInfo]:
        query = query_for(filters, tuple(State), connection)
        before = positions[connection.name] or None
        query = replace(query, label=label or query.label, before=before, limit=limit + 1)
        found = connection.read(lambda store: store.search(query))
        return [JobInfo(job, app.registry, connection.name, connection.with_parts) for job in found]

    connections = distinct(app.connections())
    serials = [int(serial) for serial in re.findall("[0-9]+", cursor or "")]
    serials += [0] * len(connections)
    positions = {each.name: serial for each, serial in zip(connections, serials, strict=False)}
    merged = heapq.merge(*map(newest, connections), key=lambda job: job.created, reverse=True)
    jobs = list(islice(merged, limit))
    positions.update((job.connection, job.record.serial) for job in jobs)
    return Page(jobs, "-".join(map(str, positions.values())) if next(merged, None) else None)


def batch_page(app: App, cursor: str, limit: int) -> tuple[list[BatchInfo], str | None]:
    found = app.batches(limit + 1, cursor or None)
    return found[:limit], found[limit - 1].id if len(found) > limit else None
