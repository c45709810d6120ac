"""The jobs that wait for a response to be sent."""

import logging
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import partial

from jobkeel.engine.connection import Connection
from jobkeel.errors import StoreError
from jobkeel.model.plans import Plan
from jobkeel.model.records import Record
from jobkeel.policy import operations
from jobkeel.policy.unit_of_work import UnitOfWork

log = logging.getLogger("jobkeel")
FALLBACK_DELAY = 10.0  # they run after this long even if their request's process has died


def _first_jobs(plans: Iterable[Plan]) -> Iterator[Record]:
    for plan in plans:
        if isinstance(plan, Record):
            yield plan
        else:
            yield from _first_jobs(plan.members[:1] if plan.kind == "chain" else plan.members)


def hold_back(plans: Iterable[Plan]) -> list[str]:
    """Delay the jobs that would be ready at once, and return their ids."""
    held = []
    for draft in _first_jobs(plans):
        if not (draft.delay or draft.due or (draft.key and draft.key.wait)):
            draft.delay = FALLBACK_DELAY
            held.append(draft.id)
    return held


class Response:
    def __init__(self) -> None:
        self.is_sent = False
        self.waiting: dict[Connection, list[str]] = {}

    def release(self) -> None:
        """Make the jobs ready. Those that are not committed yet are kept for the next call."""
        from jobkeel.transactions.watcher import watcher

        watcher.look()
        for connection, ids in list(self.waiting.items()):
            try:
                if missing := connection.transact(partial(_hasten, ids=ids)):
                    self.waiting[connection] = missing
                    continue
            except StoreError as error:
                log.warning("Jobs will start up to %g s late: %s", FALLBACK_DELAY, error)
            del self.waiting[connection]


def _hasten(unit: UnitOfWork, ids: list[str]) -> list[str]:
    found = unit.jobs(ids)
    for job in found.values():
        # An outbox cannot report a duplicate, so this may be an older job with a delay of its own.
        if job.due == job.created + FALLBACK_DELAY:
            operations.hasten(unit, job)
    return [job_id for job_id in ids if job_id not in found]


current_response: ContextVar[Response | None] = ContextVar("jobkeel_response", default=None)
