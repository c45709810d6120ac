"""A worker's state toward one connection: its lease there, and the jobs that it has claimed."""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate
from time import monotonic
from typing import NamedTuple

from msgspec import Struct

from jobkeel.engine.connection import Connection
from jobkeel.model.changes import CHUNK_BYTES, Position
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.worker.shared.job_stats import JobStats


class Lease(NamedTuple):
    """Each renewal replaces the whole value, so no thread sees parts of two renewals."""

    expires: float = 0.0  # by the store's clock. All other times here are on the monotonic clock
    until: float = 0.0
    safe_until: float = 0.0  # a little before `until`: no job starts after this
    rescue_from: float = 0.0  # when it has been held for long enough to rescue others' jobs


class ClaimedJob(Struct, eq=False, gc=False):
    record: Record
    source: "ConnectionState"
    stats: JobStats
    quick: bool  # it may wait in line behind others
    start_by: float
    whole: Record | None = None  # with its large values, until it is sent to a child
    limits: Sequence[Limit] = ()  # those that it has permits of
    others: "Sequence[ClaimedJob]" = ()  # those that share its bulk call
    began: float | None = None
    progress: tuple[float, str | None] | None = None
    progress_queued: bool = False  # the writer has been asked to record its start and progress
    stop: Ending | None = None  # why the supervisor is stopping it
    held_up: bool = False  # its time ran out while another job blocked the event loop
    loads: int = 0  # how many process-scoped providers it is waiting for
    loading_since: float = 0.0
    loading_time: float = 0.0  # the sum of its past waits for providers, which no timeout counts
    traceback: str = ""  # where it was when it was told to stop
    outcome: Outcome | None = None
    weight: int = 0  # the bytes that writing its outcome may move, if they are many
    outdated: bool = False  # the writer must read the record again before it writes

    @property
    def is_exclusive(self) -> bool:
        """It keeps its permits until its outcome is stored, or a crash could break the order."""
        return any(limit.is_exclusive for limit in self.limits)

    def record_loading(self, at: float, *, begins: bool) -> None:
        if self.loads:
            self.loading_time += at - self.loading_since
        self.loads += 1 if begins else -1
        self.loading_since = at

    def is_overdue(self, now: float) -> bool:
        if self.stats.timeout is None or self.began is None:
            return False
        until = self.loading_since if self.loads else now
        return until - self.began - self.loading_time > self.stats.timeout


Done = Callable[[ClaimedJob, Outcome], None]


class ConnectionState:
    """Any thread may read a field. A change needs the lock, which is that of the WorkerState."""

    def __init__(self, connection: Connection, lock: threading.RLock) -> None:
        self.connection = connection
        self._lock = lock
        self.to_claim = threading.Event()  # each of these wakes one service
        self.to_write = threading.Event()
        self.to_write_now = threading.Event()  # other jobs may be waiting for an outcome
        self.to_rekey = threading.Event()
        self.to_upkeep: list[threading.Event] = []
        self.lease = Lease()
        self.held: set[ClaimedJob] = set()  # from its claim until its outcome is stored
        self.finished: list[ClaimedJob] = []  # their outcomes wait for the writer
        self.progressed: set[ClaimedJob] = set()  # their progress waits for the writer
        self.released: list[ClaimedJob] = []  # their permits wait for the claimer
        self.unwritten_bytes = 0
        self._without_keys: dict[str, str] = {}
        self._being_written: list[ClaimedJob] = []
        self.writing = 0  # how many outcomes are on their way to the store
        self.write_failing = False
        self.looking = False  # the claimer is looking for jobs, and so may add to `held`
        self.has_more = True  # the store may have ready jobs for this worker
        self.hinted = 0.0
        self._readied: Sequence[Position] = ()
        self.polled = 0.0  # when the claimer last ran with a live lease and no failing write
        self.drained_at: int | None = None  # `worker.completed` when no work was ready or coming
        self.kept_up = threading.Event()  # each schedule has been looked at
        self.doubt_until: float | None = None  # an unanswered claim may take effect until then
        self._earlier_doubt: float | None = None

    def hint(self, readied: Sequence[Position] = ()) -> None:
        """There may be work. `readied` has jobs that this worker has just made ready itself."""
        with self._lock:
            self.hinted, self._readied = monotonic(), readied or self._readied
        self.to_claim.set()
        self.wake_upkeep()

    def hurry_write(self) -> None:
        if not self.to_write_now.is_set():  # asking is much cheaper than setting
            self.to_write_now.set()

    def upkeep_event(self) -> threading.Event:
        """A new event, which every hint sets."""
        with self._lock:
            self.to_upkeep.append(threading.Event())
            return self.to_upkeep[-1]

    def wake_upkeep(self) -> None:
        for event in self.to_upkeep:
            event.set()

    def set_lease(self, lease: Lease) -> None:
        with self._lock:
            self.lease = lease

    # For the claimer. WorkerState.begin_look and WorkerState.accept are the other steps.

    def take_readied(self) -> Sequence[Position]:
        with self._lock:
            readied, self._readied = self._readied, ()
            return readied

    def record_look(self, *, has_more: bool, drained_at: int | None = None) -> None:
        with self._lock:
            self.has_more, self.drained_at = has_more, drained_at

    def end_look(self, began: float, *, failed: bool) -> None:
        with self._lock:
            self.looking = False
            if not failed and not self.write_failing and began < self.lease.safe_until:
                self.polled = began

    def begin_claim(self) -> Lease:
        """Return the lease for a claim to name. The claim is in doubt until `end_claim`."""
        with self._lock:
            self._earlier_doubt, self.doubt_until = self.doubt_until, self.lease.until
            return self.lease

    def end_claim(self, jobs: list[ClaimedJob]) -> None:
        with self._lock:
            self.held.update(jobs)
            self.doubt_until = self._earlier_doubt

    def take_released(self) -> list[ClaimedJob]:
        with self._lock:
            released, self.released = self.released, []
            return released

    def ask_for_keys(self, lanes: dict[str, str]) -> None:
        with self._lock:
            self._without_keys |= lanes
            self.to_rekey.set()

    def take_lanes_without_keys(self) -> dict[str, str]:
        with self._lock:
            lanes, self._without_keys = self._without_keys, {}
            self.to_rekey.clear()
            return lanes

    def known_claims(self) -> set[tuple[str, int]]:
        with self._lock:
            return {(job.record.id, job.record.claim) for job in self.held}

    def end_doubt(self, searched_at: float) -> None:
        """The store refuses a claim once its lease has ended, so a search after that is final."""
        with self._lock:
            if self.doubt_until is not None and searched_at > self.doubt_until:
                self.doubt_until = None

    def may_hold_jobs(self) -> bool:
        with self._lock:
            return bool(self.held) or self.doubt_until is not None

    # For the writer

    def begin_write(self, most: int) -> tuple[list[ClaimedJob], list[ClaimedJob]]:
        """Take the jobs that have an outcome to write, and the running ones that have progress."""
        with self._lock:
            if self.unwritten_bytes > CHUNK_BYTES:
                totals = accumulate(job.weight for job in self.finished[:most])
                most = max(1, sum(total <= CHUNK_BYTES for total in totals))
            ended = self._being_written = self.finished[:most]
            del self.finished[:most]
            running = [job for job in self.progressed if job.outcome is None]
            self.progressed, self.writing = set(), len(ended)
            return ended, running

    def end_write(
        self, ended: list[ClaimedJob], unwritten: set[ClaimedJob], unrecorded: list[ClaimedJob]
    ) -> None:
        """Let go of the jobs whose outcomes are stored. What was not stored is tried again."""
        with self._lock:
            self.held.difference_update(ended)
            if unwritten:
                self.held.update(unwritten)
                self.finished += [job for job in ended if job in unwritten]
            self.writing, self.write_failing, self._being_written = 0, bool(unwritten), []
            for job in [
                job for job in ended if (job.weight or job.limits) and job not in unwritten
            ]:
                self.unwritten_bytes -= job.weight
                if job.is_exclusive:
                    self.released.append(job)
            for job in unrecorded:
                job.progress_queued = False

    def unwritten(self) -> int:
        with self._lock:
            return len(self.finished) + self.writing

    def unwritten_for(self) -> float:
        """The age in seconds of the oldest outcome that is not stored yet."""
        with self._lock:
            outcomes = [job.outcome for job in self._being_written + self.finished]
        now = monotonic() + self.connection.store_clock.offset
        return now - min(
            (each.finished for each in outcomes if each and each.finished), default=now
        )
