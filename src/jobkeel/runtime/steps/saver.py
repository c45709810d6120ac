"""Writing to journals from the process that runs the jobs. Steps of many jobs share a commit."""

import logging
import threading
import time
from collections.abc import Callable
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any

from jobkeel.engine.connection import PATIENCE, Connection
from jobkeel.errors import Conflict, SchemaError, StoreUnavailable
from jobkeel.model import entries, parts
from jobkeel.model.changes import CHUNK, CHUNK_BYTES
from jobkeel.model.entries import Entry
from jobkeel.model.records import Record
from jobkeel.policy import journals, runs
from jobkeel.policy.unit_of_work import UnitOfWork

log = logging.getLogger("jobkeel")
RETRY_PAUSE = 0.2
SHARED_PATIENCE = 0.05
Rule = Callable[[UnitOfWork, Record], list[Entry]]


class Claim:
    """One run's hold on its job."""

    def __init__(self, record: Record) -> None:
        self.claimed = record
        self.journal = entries.journal_id(record)
        # The record as the store has it, or None if it must be read first. One with large values
        # was given to the run with those filled in, so it differs from the stored one.
        self.stored: Record | None = None if parts.may_have_parts(record) else record
        self.is_lost = False
        self.is_over = False  # the run has ended, so nobody waits for its writes


class Write:
    """`numbers` are those of the entries that the rule saves, if it saves any."""

    __slots__ = ("claim", "error", "is_in_doubt", "numbers", "rule", "saved", "size", "waiter")

    def __init__(self, claim: Claim, rule: Rule, numbers: list[int], size: int = 0) -> None:
        self.claim, self.rule, self.numbers, self.size = claim, rule, numbers, size
        self.saved: list[Entry] = []
        self.error: Exception | None = None
        self.is_in_doubt = False  # an earlier try may have stored it
        self.waiter: Any = None  # a lock to release, or an asyncio future


def commit(connection: Connection, writes: list[Write], *, is_shared: bool = False) -> bool:
    """Commit the writes, retrying through an outage so that the steps' work is not lost.

    A shared commit gives up and returns False after a few conflicts, as others wait behind it.
    """
    has_warned, patience = False, SHARED_PATIENCE if is_shared else PATIENCE
    while writes := [write for write in writes if not write.claim.is_over]:
        try:
            _transact(connection, writes, patience)
            break
        except (StoreUnavailable, SchemaError, Conflict) as error:
            for write in writes:
                write.is_in_doubt = True
            if is_shared and isinstance(error, Conflict):
                return False
            if not has_warned:
                log.warning("A step is not saved yet. %s Trying again.", error)
            has_warned = True
            time.sleep(RETRY_PAUSE)
        except Exception as error:
            if len(writes) == 1:
                writes[0].error = error
            for write in writes if len(writes) > 1 else ():  # so that one spoils no other
                commit(connection, [write])
            break
    return True


def _transact(connection: Connection, writes: list[Write], patience: float) -> None:
    for claim, stored in connection.transact(partial(_decide, writes=writes), patience=patience)():
        claim.stored, claim.is_lost = stored, stored is None


def _decide(
    unit: UnitOfWork, writes: list[Write]
) -> Callable[[], list[tuple[Claim, Record | None]]]:
    is_again = unit.conflicts > 0 or any(write.is_in_doubt for write in writes)
    known = {write.claim: None if is_again else write.claim.stored for write in writes}
    # Even a decision that writes nothing checks these, as an earlier try may land while it reads.
    current = unit.jobs(claim.claimed.id for claim, job in known.items() if job is None)
    for claim, job in known.items():
        if job is None and runs.is_same_run(claim.claimed, job := current.get(claim.claimed.id)):
            known[claim] = job
    if is_again:  # an earlier try may have lost only its reply
        unit.load_cells(_keys(write)[0] for write in writes if write.numbers)
    for write in writes:
        if (job := known[write.claim]) is None:
            continue
        first = unit.stale_cell(_keys(write)[0], Entry) if is_again and write.numbers else None
        if first is not None:
            unit.load_cells(keys := _keys(write))
            write.saved = [each for key in keys if (each := unit.stale_cell(key, Entry))]
        else:
            unit.expect_job(job)
            write.saved = write.rule(unit, unit.after.get(job.id, job))
    return lambda: [(claim, job and unit.after.get(job.id, job)) for claim, job in known.items()]


def _keys(write: Write) -> list[str]:
    return [entries.entry_key(write.claim.journal, number) for number in write.numbers]


class Saver:
    """A thread that commits whatever has gathered while its last commit was under way."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._writes: SimpleQueue[Write] = SimpleQueue()
        self.put = self._writes.put
        self.is_quiet = False  # its latest commit had one write, and went well
        self._committing = threading.Lock()
        _in_thread(self._serve)

    def save_here(self, write: Write) -> bool:
        """Try once in the caller's thread, which spares a lone step two switches of thread."""
        if write.claim.is_over or not self._writes.empty():
            return False
        if not self._committing.acquire(blocking=False):
            return False
        try:
            Context().run(_transact, self._connection, [write], 0)
        except Exception:  # the saver's thread tries again, and reports what lasts
            write.is_in_doubt, self.is_quiet = True, False
            return False
        finally:
            self._committing.release()
        return True

    def _serve(self) -> None:
        while True:
            writes = [self._writes.get()]
            size, count = writes[0].size, len(writes[0].numbers)
            # The wait lets writes gather. It is bounded, as a stopped job may leave the lock held.
            has_turn = self._committing.acquire(timeout=SHARED_PATIENCE)
            while not self._writes.empty() and size < CHUNK_BYTES and count < CHUNK:
                writes.append(write := self._writes.get())
                size, count = size + write.size, count + len(write.numbers)
            is_done = commit(self._connection, writes, is_shared=True)
            self.is_quiet = is_done and len(writes) == 1 and not writes[0].is_in_doubt
            if has_turn:
                self._committing.release()
            if is_done:
                _wake(writes)
            else:
                _in_thread(partial(self._save_apart, writes))

    def _save_apart(self, writes: list[Write]) -> None:
        """Halve the writes until the job that conflicts is alone, so that it holds up no other."""
        claims = list(dict.fromkeys(write.claim for write in writes))
        if len(claims) == 1:
            commit(self._connection, writes)
            _wake(writes)
            return
        for half in (set(claims[::2]), set(claims[1::2])):
            some = [write for write in writes if write.claim in half]
            if commit(self._connection, some, is_shared=True):
                _wake(some)
            else:
                _in_thread(partial(self._save_apart, some))


def _in_thread(function: Callable[[], None]) -> None:
    thread = threading.Thread(target=function, name="jobkeel-steps", daemon=True)
    Context().run(thread.start)  # it belongs to no job


def _wake(writes: list[Write]) -> None:
    futures: dict[Any, list[Any]] = {}
    for write in writes:
        if hasattr(write.waiter, "release"):
            write.waiter.release()
        else:
            futures.setdefault(write.waiter.get_loop(), []).append(write.waiter)
    for loop, waiting in futures.items():
        try:
            loop.call_soon_threadsafe(_resolve, waiting)
        except RuntimeError:  # the loop was a job's own, and has closed
            continue


def _resolve(futures: list[Any]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


_savers: dict[Connection, Saver] = {}
_starting = threading.Lock()


def saver_for(connection: Connection) -> Saver:
    with _starting:
        if connection not in _savers:
            _savers[connection] = Saver(connection)
        return _savers[connection]


def saving(saved: list[Entry]) -> Rule:
    return partial(journals.save, saved=saved)
