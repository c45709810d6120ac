"""Pages of a search by content. Each takes a bounded time, so even an empty one can have a next."""

import heapq
import re
import time
from itertools import islice
from typing import NamedTuple

from jobkeel.app.application import App
from jobkeel.engine.connection import distinct
from jobkeel.handles.info import JobInfo
from jobkeel.handles.selection import Filters, Selection
from jobkeel.model.records import State

TIME_FOR_PAGE = 3.0  # seconds, after which no further read is begun
NOTHING_LEFT = 1  # as a connection's part of a cursor: no serial is below it


class Page(NamedTuple):
    jobs: list[JobInfo]
    next_cursor: str | None
    unsearched: (
        int  # encrypted jobs that were passed over, as the server never decrypts for a reader
    )


class _Progress(NamedTuple):
    jobs: list[JobInfo]
    before: int  # all from this serial up has been searched


def _search(app: App, selection: Selection, before: int, limit: int, deadline: float) -> _Progress:
    connection, found = selection.connection, list[JobInfo]()
    for piece in selection.pieces(before or None):
        found += [
            JobInfo(j, app.registry, connection.name, connection.with_parts) for j in piece.jobs
        ]
        before = piece.before or NOTHING_LEFT
        if len(found) > limit or time.monotonic() > deadline:
            break
    return _Progress(found, before)


def page(app: App, filters: Filters, cursor: str | None, limit: int) -> Page:
    """The matches after `cursor`, which has the same form as a listing's."""
    connections = distinct(app.connections())
    selections = [Selection(filters, tuple(State), each, decrypt=False) for each in connections]
    starts = [int(serial) for serial in re.findall("[0-9]+", cursor or "")] + [0] * len(selections)
    deadline = time.monotonic() + TIME_FOR_PAGE
    reached = [
        _search(app, selection, start, limit, deadline)
        for selection, start in zip(selections, starts, strict=False)
    ]
    merged = heapq.merge(*(each.jobs for each in reached), key=lambda j: j.created, reverse=True)
    jobs = list(islice(merged, limit))
    positions = []
    for connection, (found, before) in zip(connections, reached, strict=True):
        left_over = found[sum(job.connection == connection.name for job in jobs) :]
        positions.append(left_over[0].record.serial + 1 if left_over else before)
    is_last = set(positions) == {NOTHING_LEFT}
    unsearched = sum(len(selection.locked) for selection in selections)
    return Page(jobs, None if is_last else "-".join(map(str, positions)), unsearched)
