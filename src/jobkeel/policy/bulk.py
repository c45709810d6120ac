"""Bulk jobs: which jobs share a call, and what the call's outcome means for each."""

from collections import defaultdict

from msgspec.structs import replace

from jobkeel.model.changes import CHUNK_BYTES
from jobkeel.model.lanes import PRIME_SUSPECT, SUSPECT, ReadyLane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record
from jobkeel.policy import turns

_FOR_ALL = (Ending.RELEASED, Ending.INTERRUPTED)
_CUT_SHORT = ErrorRecord("Interrupted", "a job of its bulk call was cancelled")


def call_size(own_size: int, lane: ReadyLane) -> int:
    """How many of the lane's jobs may share a call. `own_size` is the size in this code."""
    if lane.isolation in (SUSPECT, PRIME_SUSPECT):
        return 1
    return max(1, min(own_size, lane.call_size or own_size, 2 * CHUNK_BYTES // (lane.size or 1)))


def calls(claimed: list[Record], size: int) -> list[list[Record]]:
    """Divide one lane's jobs into calls of up to `size`, each with one context and set of gates.

    If a job's producer did not know it as a bulk job, it has no `bulk.group`, so its context is
    compared directly.
    """
    alike: defaultdict[object, list[Record]] = defaultdict(list)
    for job in claimed:
        gates = tuple(limit.gate for limit in job.limits)
        group = job.bulk.group if job.bulk else bytes(job.context)
        # A call's error may quote any of its items, so secret ones stay among themselves.
        alike[group, gates, job.encrypted].append(job)
    ordered = map(turns.in_order, alike.values())
    return [jobs[n : n + size] for jobs in ordered for n in range(0, len(jobs), size)]


def outcomes(outcome: Outcome, count: int) -> list[Outcome]:
    """One outcome for each of a call's `count` jobs, starting with the job that led the call.

    If the call fails as a whole, no job spends anything. Each comes back in a call of half the
    size, until the one that is at fault runs alone.
    """
    if outcome.others:
        times = {"started": outcome.started, "finished": outcome.finished}
        return [replace(outcome, others=()), *(replace(e, **times) for e in outcome.others)]
    if outcome.ending is Ending.CANCELLED:
        # The store knows which of them were cancelled. The others run again.
        outcome = Outcome(Ending.INTERRUPTED, outcome.started, outcome.finished, error=_CUT_SHORT)
    never_began = outcome.ending is Ending.RETURNED and not outcome.unknown_fields
    if outcome.ending in _FOR_ALL or outcome.has_delay or never_began:
        return [replace(outcome) for _ in range(count)]
    half = (count + 1) // 2
    split = Outcome(Ending.RETURNED, outcome.started, outcome.finished, bulk_size=half)
    return [replace(split) for _ in range(count)]
