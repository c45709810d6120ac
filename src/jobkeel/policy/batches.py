"""Cancelling and completing a batch, and the callbacks and sweeps that it shares with a chain."""

import sys

from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.records import NULL, UNFINISHED, Previous, Record, State
from jobkeel.policy import groups, lifecycle
from jobkeel.policy.groups import Batch, Group
from jobkeel.policy.unit_of_work import UnitOfWork


def advance(unit: UnitOfWork, key: str, batch: Batch) -> None:
    if batch.ended.get(State.FAILED) and not batch.caught:
        batch.caught = True
        call_back(unit, key, batch, "catch")
    batch.is_wide |= batch.pending > groups.WIDE
    if batch.is_wide and batch.cancelled and not _was_cancelled(unit, key):
        # Running members add new ones without writing the batch's cell, and see the cancel only
        # once it is stored. A search now could miss theirs, so use up this commit's allowance of
        # moves, which leaves the search to a later commit.
        unit.moved[key] = CHUNK
        unit.hints = True  # members go on starting until a worker fires the batch's timer
    if batch.sweep is not None and (members := sweep(unit, key, batch, UNFINISHED)):
        # The search may be stale: a member that joins later sees the cancel, and ends itself.
        for member in members:
            lifecycle.cancel(unit, member)
        groups.touch(unit, key)
    elif batch.has_open_parts:
        batch.finished = None
    elif batch.started and batch.finished is None:
        _complete(unit, key, batch)


def _was_cancelled(unit: UnitOfWork, key: str) -> bool:
    before = unit.as_read(key, Batch)
    return before is not None and before.cancelled


def _complete(unit: UnitOfWork, key: str, batch: Batch) -> None:
    batch.finished, batch.then, batch.sweep = unit.now, None, None
    if batch.cancelled_by_failure and not batch.broken:
        batch.cancelled = batch.cancelled_by_failure = False
    if not batch.broken and not batch.cancelled:
        batch.then = call_back(unit, key, batch, "then")
    if not batch.broken:
        groups.hand_on(unit, batch.places, key, Previous("", NULL, False, batch=key))
    call_back(unit, key, batch, "finally")


def sweep(unit: UnitOfWork, key: str, group: Group, states: tuple[State, ...]) -> list[Record]:
    """The group's next chunk of jobs in these states. `group.sweep` is None after the last.

    The newest come first: workers take the oldest, so the two seldom collide.
    """
    if unit.moved.get(key, 0) >= CHUNK:
        group.sweep = group.sweep or sys.maxsize
        return []
    query = Query(label=key, states=states, before=group.sweep, limit=CHUNK)
    stored = unit.stale_page(query)
    found = unit.stale_search(query, stored)
    unit.moved[key] = unit.moved.get(key, 0) + len(stored)
    group.sweep = stored[-1].serial if len(stored) == CHUNK else None
    lifecycle.preload(unit, found)
    return found


def call_back(unit: UnitOfWork, key: str, group: Group, occasion: str) -> str | None:
    """Queue the group's callback for this occasion, if it has one, and return its id."""
    if not group.has_callbacks:
        return None
    template = (unit.cell(groups.CALLBACKS + key, dict[str, Record]) or {}).get(occasion)
    if template is None:
        return None
    failure = None
    if occasion == "catch":  # any job that has failed will do
        query = Query(label=key, states=(State.FAILED,), limit=10)
        failure = next(iter(unit.stale_search(query)), None)
    job = lifecycle.follow_up(unit, template, failure)
    job.subject, job.workflow = key, group.places[0].group if group.places else key
    # The groups around a batch wait for its `then`, as they do for its members.
    lifecycle.join_workflow(unit, job, group.places if occasion == "then" else ())
    return job.id
