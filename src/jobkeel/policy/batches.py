"""Cancelling and completing a batch, and the callbacks and sweeps that it shares with a chain."""

import sys

from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.records import NULL, UNFINISHED, Previous, Record, State
from jobkeel.policy import groups, lifecycle
from jobkeel.policy.groups import Batch, Group
from jobkeel.policy.ledger import Ledger


def advance(ledger: Ledger, key: str, batch: Batch) -> None:
    if batch.ended.get(State.FAILED) and not batch.caught:
        batch.caught = True
        call_back(ledger, key, batch, "catch")
    if batch.sweep is not None and (members := sweep(ledger, key, batch, UNFINISHED)):
        # A member that comes later finds the batch cancelled, so the search need not be current.
        for member in members:
            lifecycle.cancel(ledger, member)
        groups.touch(ledger, key)
    elif batch.pending or batch.open_groups:
        batch.finished = None
    elif batch.started and batch.finished is None:
        _complete(ledger, key, batch)


def _complete(ledger: Ledger, key: str, batch: Batch) -> None:
    batch.finished, batch.then = ledger.now, None
    if batch.cancelled_by_failure and not batch.broken:
        batch.cancelled = batch.cancelled_by_failure = False
    if not batch.broken and not batch.cancelled:
        batch.then = call_back(ledger, key, batch, "then")
    if not batch.broken:
        groups.hand_on(ledger, batch.places, key, Previous("", NULL, False, batch=key))
    call_back(ledger, key, batch, "finally")


def sweep(ledger: Ledger, key: str, group: Group, states: tuple[State, ...]) -> list[Record]:
    """The group's next chunk of jobs in these states. `group.sweep` is None after the last.

    The newest come first: workers take the oldest, so the two seldom collide.
    """
    if ledger.moved.get(key, 0) >= CHUNK:
        group.sweep = group.sweep or sys.maxsize
        return []
    query = Query(label=key, states=states, before=group.sweep, limit=CHUNK)
    stored = ledger.stale_page(query)
    found = ledger.stale_search(query, stored)
    ledger.moved[key] = ledger.moved.get(key, 0) + len(stored)
    group.sweep = stored[-1].serial if len(stored) == CHUNK else None
    lifecycle.preload(ledger, found)
    return found


def call_back(ledger: Ledger, key: str, group: Group, occasion: str) -> str | None:
    """Queue the group's callback for this occasion, if it has one, and return its id."""
    if not group.has_callbacks:
        return None
    template = (ledger.cell(groups.CALLBACKS + key, dict[str, Record]) or {}).get(occasion)
    if template is None:
        return None
    failure = None
    if occasion == "catch":  # any job that has failed will do
        query = Query(label=key, states=(State.FAILED,), limit=10)
        failure = next(iter(ledger.stale_search(query)), None)
    job = lifecycle.follow_up(ledger, template, failure)
    job.subject, job.workflow = key, group.places[0].group if group.places else key
    # The groups around a batch wait for its `then`, as they do for its members.
    lifecycle.join_workflow(ledger, job, group.places if occasion == "then" else ())
    return job.id
