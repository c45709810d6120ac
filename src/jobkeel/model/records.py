"""A job as it is stored. Times are seconds since the epoch, on the store's clock."""

from enum import StrEnum
from typing import Literal

from msgspec import Raw, Struct, json

DEFAULT_KEEP = 72 * 3600.0
NULL = Raw(b"null")


class State(StrEnum):
    WAITING = "waiting"
    SCHEDULED = "scheduled"
    READY = "ready"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    def __repr__(self) -> str:
        return repr(self.value)


UNFINISHED = (State.WAITING, State.SCHEDULED, State.READY, State.RUNNING)
FINISHED = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.SKIPPED)
BROKEN = (State.FAILED, State.CANCELLED)


class Ending(StrEnum):
    """How one run ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    RELEASED = "released"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    CRASHED = "crashed"  # its process died, and ran nothing else
    LOST = "lost"  # its worker or a shared process died, so the cause is unknown
    INTERRUPTED = "interrupted"  # the worker stopped it for a reason that is not the job's
    RETURNED = "returned"  # it never started, so it leaves no attempt


class ErrorRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    type: str
    message: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Attempt(Struct, array_like=True, omit_defaults=True, gc=False):
    number: int
    outcome: Ending
    worker: str
    started: float | None  # unknown when the worker died before it could say
    finished: float
    error: ErrorRecord | None = None


class Limit(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["concurrency", "breaker", "rate"]
    gate: str  # the key of the cell that all jobs under this limit share
    label: str  # for people; empty when the job is encrypted
    count: int
    seconds: float
    fixed: bool = False  # its key is the same for every call of the job

    @property
    def turn(self) -> tuple[bool, int, int]:
        """Narrow limits come first, so that a job that waits for one holds no wide one's permit."""
        width = 1 if self.kind == "breaker" else self.count
        return self.fixed, width, ("concurrency", "breaker", "rate").index(self.kind)


class Key(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What makes a job the only one of its kind."""

    mode: Literal["finished", "started", "debounce"]
    cell: str
    lifetime: float | None = None  # unique_for, or a debounce's max_wait
    wait: float = 0.0
    other_cells: tuple[str, ...] = ()  # the same key under an alias, or an older encryption key

    @property
    def cells(self) -> tuple[str, ...]:
        return self.cell, *self.other_cells


class Place(Struct, frozen=True, array_like=True, gc=False):
    """A job's position in one chain or batch."""

    group: str
    step: int = 0


class Previous(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The result of the preceding chain step, and the name that says how to decode it."""

    name: str
    result: Raw
    encrypted: bool
    cell: str | None = None  # holds the result instead, if it is large and many jobs get it


class Record(Struct, omit_defaults=True, gc=False, tag="job", tag_field="is"):
    id: str
    name: str
    args: Raw
    parameters: str = ""  # the arguments' names: a worker that lacks one leaves the job alone
    queue: str = "default"
    priority: int = 0
    delay: float = 0.0  # counts from the moment that the job's turn comes
    keep: float = DEFAULT_KEEP
    encrypted: bool = False
    tags: tuple[str, ...] = ()
    key: Key | None = None
    limits: tuple[Limit, ...] = ()
    hooks: tuple[str, ...] = ()
    places: tuple[Place, ...] = ()  # outermost first

    # What the job learns through current()
    correlation_id: str | None = None
    trace: dict[str, str] | None = None
    tick: float | None = None
    previous: Previous | None = None
    failure: "Record | None" = None
    subject: str | None = None  # the group whose callback this is

    # Where it stands
    state: State = State.WAITING
    lane: str = ""
    rank: float = 0  # like a priority an int, since the encoder would not omit 0 for 0.0
    serial: int = 0  # the order of arrival, given by the store; 0 until then
    token: int = 0  # rises with every change, and every write must name the last one
    worker: str | None = None
    claim: int = 0  # the token at which the present run was claimed
    permits: tuple[str, ...] = ()  # the gates that have let it through
    cancelling: bool = False
    abandoned_by: str | None = None  # the chain that skipped it, and may revive it
    created: float = 0.0
    due: float = 0.0
    started: float | None = None
    finished: float | None = None
    expires: float | None = None
    progress: float | None = None
    progress_message: str | None = None

    # Its history
    result: Raw = NULL
    error: ErrorRecord | None = None
    attempts: tuple[Attempt, ...] = ()
    runs: int = 0
    failures: int = 0
    releases: int = 0
    crashes: int = 0
    suspicion: int = 0
    retrying_since: float | None = None

    @property
    def labels(self) -> list[str]:
        """The names under which a search finds it. They never change."""
        return [place.group for place in self.places] + [tag_label(tag) for tag in self.tags]


def tag_label(tag: str) -> str:
    return f"tag:{tag}"


_RUNNING = State.RUNNING  # before Python 3.12, looking up a member is slow
encode_record = json.Encoder().encode
_decode_record = json.Decoder(Record).decode


def load_record(body: bytes, serial: int, token: int, worker: str | None, lane: str = "") -> Record:
    """Rebuild a record from its body and the three fields that a store itself changes.

    A store that leaves the lane out of the body gives it here.
    """
    record = _decode_record(body)
    record.serial = serial
    record.token = token
    record.lane = record.lane or lane
    if worker and record.worker is None:
        record.state = _RUNNING
        record.worker = worker
        record.claim = token
    return record
