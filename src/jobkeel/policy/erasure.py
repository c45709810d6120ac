"""Removing the copies that other jobs and cells keep of an erased job's data."""

import hashlib
from collections.abc import Callable, Iterable, Set

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.model.entries import Entry
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, ErrorRecord, Previous, Record, State
from jobkeel.policy import gates, groups, journals, lifecycle, operations, runs, submission
from jobkeel.policy.groups import Batch, Chain
from jobkeel.policy.retry import Retry
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord

CHILD_ERASED = ErrorRecord("JobFailed", "its child was erased")


def _fingerprint(name: str, result: Raw) -> tuple[str, bytes]:
    return name, hashlib.sha256(bytes(result)).digest()


class Erased:
    """What is remembered of the jobs that are being erased, to recognise their copies by."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.gates: set[str] = set()  # those whose keys were made from a job's values
        self.results: dict[str, set[tuple[str, bytes]]] = {}  # by the chain that they were given to

    def remember(self, job: Record) -> None:
        """The job must have its result loaded."""
        self.gates.update(limit.gate for limit in job.limits if limit.label and not limit.fixed)
        if job.result == NULL:
            return
        chains = [job.continued_by] if job.continued_by else []
        for place in reversed(job.places):  # as in `groups.hand_on`
            if place.group.startswith(groups.BATCH):
                break
            chains.append(place.group)
        for key in chains:
            self.results.setdefault(key, set()).add(_fingerprint(job.name, job.result))

    def has_result(self, chain: str, previous: Previous | None) -> bool:
        known = self.results.get(chain, ())
        return previous is not None and _fingerprint(previous.name, previous.result) in known

    def is_input_of(self, job: Record) -> bool:
        return any(self.has_result(place.group, job.previous) for place in job.places)


def stop(unit: UnitOfWork, stored: Record) -> bool:
    """Cancel a job if it is unfinished. Return whether a worker must still stop it."""
    if stored.finished is not None:
        return False
    if stored.state is State.RUNNING:
        worker = unit.stale_cell(WORKER + (stored.worker or ""), WorkerRecord)
        if worker is None or worker.lost or worker.expires < unit.now:
            # Its worker is gone, and there may be no other to rescue it.
            runs.conclude(unit, stored, Outcome(Ending.CANCELLED), Retry())
            return False
    lifecycle.cancel(unit, stored)
    return stored.state is State.RUNNING


def delete(unit: UnitOfWork, stored: Record) -> bool:
    """Delete a job. Return True instead if it runs again, as after someone's retry."""
    if stored.state is State.RUNNING:
        return True
    operations.delete(unit, stored)
    return False


def empty_journals(unit: UnitOfWork, ids: list[str]) -> list[str]:
    """Delete some cells of each journal. Return those that may have more."""
    return sorted(journals.sweep(unit, ids))


def clear_from_parent(unit: UnitOfWork, keys: list[str]) -> None:
    """Remove an erased child's error from the entries of the `gather`s that it failed."""
    for key in keys:
        if entry := unit.cell(key, Entry):
            journals.drop(unit, [key])
            unit.save_cell(key, replace(entry, error=CHILD_ERASED, exception=NULL, part=None))


def drop_callbacks(unit: UnitOfWork, key: str, is_erased: Callable[[Record], bool]) -> None:
    """Remove callbacks that a group has not queued yet, or may queue again."""
    callbacks = unit.cell(groups.CALLBACKS + key, dict[str, Record]) or {}
    group = groups.look(unit, key)
    created = group.created if group else unit.now
    kept = {
        occasion: draft
        for occasion, draft in callbacks.items()
        if not is_erased(replace(draft, created=created))
    }
    if len(kept) < len(callbacks):
        unit.save_cell(groups.CALLBACKS + key, kept or None)


def blank_group(unit: UnitOfWork, key: str) -> None:
    """Clear the name, tags and callbacks of a group whose jobs are all erased.

    They may hold the same personal data as the jobs did.
    """
    unit.delete_cell(groups.CALLBACKS + key)
    if group := groups.touch(unit, key):
        group.options = replace(group.options, tags=())
        if isinstance(group, Batch):
            group.name = None


def clear_chain(unit: UnitOfWork, key: str, erased: Erased) -> tuple[int | None, bool]:
    """Remove erased results. Return the chain's present step, and whether it lost its input."""
    chain = groups.look(unit, key)
    if not isinstance(chain, Chain):
        return None, False
    given = chain.input
    if given is not None and given.cell is not None:
        given = unit.cell(given.cell, Previous)
    # Another step may have given an equal result, and then the input is that step's.
    is_last = chain.last in erased.ids
    loses_input = erased.has_result(key, given) and (is_last or chain.previous is not None)
    old = [cell for cell in chain.result_cells if erased.has_result(key, unit.cell(cell, Previous))]
    unit.delete_cells(old)
    if loses_input or (is_last and chain.previous is not None):
        groups.touch(unit, key)
        if loses_input:
            groups.give_input(unit, chain, None)
        if is_last:
            chain.previous = None
    return chain.present, loses_input


def clear_input(unit: UnitOfWork, stored: Record) -> bool:
    """Remove a job's `previous`. Return True instead if it is unfinished."""
    if stored.finished is None:
        return True
    unit.edit(stored).previous = None
    return False


def clear_failures_input(unit: UnitOfWork, stored: Record) -> bool:
    """Remove `previous` from the copy of a failed job that a hook or a callback has."""
    if (failure := unit.whole(stored).failure) is not None:
        job = unit.edit(stored)
        job.failure, job.failure_part = replace(failure, previous=None), None
    return False


def forget_keys(unit: UnitOfWork, keys: Iterable[str], erased: Set[str]) -> None:
    """Remove the erased jobs from these records of idempotency keys. A signal's goes whole."""
    for key in keys:
        if once := unit.cell(key, submission.Once):
            once.ids = ["" if job_id in erased else job_id for job_id in once.ids]
            unit.save_cell(key, once if any(once.ids) else None, unit.stale_due(key))


def unlabel_rechecks(unit: UnitOfWork, keys: Iterable[str], erased: Set[str]) -> None:
    for key in keys:
        if recheck := unit.cell(key, gates.Recheck):
            for gate in recheck.gates.keys() & erased:
                limit, lanes = recheck.gates[gate]
                recheck.gates[gate] = replace(limit, label=""), lanes
            unit.save_if_changed(key, recheck, unit.stale_due(key))


def unlabel_gates(unit: UnitOfWork, keys: list[str]) -> list[str]:
    """Clear the gates' labels, which may quote a job's values.

    The gates themselves stay, as they count recent starts. Return those at which a worker holds
    permits, since it may write the label again.
    """
    unit.load_cells(keys)
    held = []
    for key in keys:
        if gate := unit.cell(key, gates.Gate):
            gate.limit = replace(gate.limit, label="")
            unit.save_if_changed(key, gate, unit.stale_due(key))
            if gate.shares:
                held.append(key)
    return held
