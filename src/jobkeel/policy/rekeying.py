"""Giving a ready job what its producer's code did not have: limits, a key, encryption."""

from collections.abc import Sequence

from jobkeel.model.records import Key, Limit, Record
from jobkeel.policy import gates, keys, lifecycle
from jobkeel.policy.declared import BY_NAME
from jobkeel.policy.unit_of_work import UnitOfWork

MOST_OTHERS = 8  # limits of other versions of the code


def rekey(unit: UnitOfWork, stored: Record, limits: Sequence[Limit], sources: set[str]) -> None:
    """Give the job this code's limits, and make it ready in the lane that goes with them.

    It also keeps the limits that other versions of the code gave it. Otherwise, during a deploy,
    old and new workers would keep undoing each other's change.
    """
    job = unit.edit(stored)
    others = [limit for limit in job.limits if limit.source and limit.source not in sources]
    known = set(filter(None, job.sources.split("+")))
    if len(others) > MOST_OTHERS:
        others, known = [], set()
    for limit in job.limits:  # it may have been invited, under its old lane
        gates.recheck_soon(unit, limit)
    job.limits, job.sources = (*limits, *others), "+".join(sorted(known | sources))
    job.arrived = job.arrived or (lifecycle.FIRST if job.permits else job.due)
    lifecycle.make_ready(unit, job)


def seal(unit: UnitOfWork, stored: Record, sealed: Record) -> None:
    """Encrypt the inputs of a job that was enqueued by name. It stays in its lane."""
    job = unit.edit(stored)
    job.args, job.args_part = sealed.args, None
    job.context, job.encrypted = sealed.context, True


def complete(unit: UnitOfWork, stored: Record, key: Key | None) -> None:
    """Give a job that was enqueued by name its unique key, and let workers take it."""
    job = unit.edit(stored)
    job.sources = "+".join(each for each in job.sources.split("+") if each != BY_NAME)
    job.key = None if job.runs else key  # one that has begun can no longer give way
    if held := keys.holder(unit, job):
        lifecycle.skip_duplicate(unit, job, held.job)
    else:
        keys.take(unit, job)
        lifecycle.make_ready(unit, job)
