"""A job as it is stored. Times are seconds since the epoch, on the store's clock."""

from enum import StrEnum
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct, ValidationError, field, json
from msgspec.structs import replace

T = TypeVar("T")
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
    SUSPENDED = "suspended"  # it waits for a time, a signal or its children
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    CRASHED = "crashed"  # its process died, and ran nothing else
    LOST = "lost"  # its worker or a shared process died, so the cause is unknown
    INTERRUPTED = "interrupted"  # the worker stopped it for a reason that is not the job's
    RETURNED = "returned"  # it never started, so it leaves no attempt


class Part(Struct, frozen=True, array_like=True, gc=False):
    """A large value of a job's, kept in a cell so that moving the job does not load it."""

    cell: str
    size: int


class ErrorRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    type: str
    message: str = ""
    traceback: str = ""
    part: Part | None = None  # holds the whole error, of which this is the beginning
    reported: bool = False  # the process that raised it has sent it to Sentry

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Attempt(Struct, array_like=True, omit_defaults=True, gc=False):
    number: int
    outcome: Ending
    worker: str
    started: float | None  # unknown when the worker died before it could say
    finished: float
    error: ErrorRecord | None = None


class Limit(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    kind: Literal["concurrency", "breaker", "rate"]
    gate: str  # the key of the cell that all jobs under this limit share
    label: str  # for people; empty when the job is encrypted
    count: int
    seconds: float
    fixed: bool = False  # its key is the same for every call of the job
    source: str = ""  # names the definition that its key was made by
    in_turn: bool = False  # its jobs start strictly in order of arrival
    cost: int | None = None  # what this job counts as, at a rate that counts costs

    @property
    def narrowness(self) -> tuple[bool, int, int]:
        """Narrow limits come first, so that a job that waits for one holds up no wide one."""
        width = 1 if self.kind == "breaker" else self.count
        return self.fixed, width, ("concurrency", "breaker", "rate").index(self.kind)

    @property
    def is_exclusive(self) -> bool:
        return self.kind == "concurrency" and self.count == 1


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


class Expiry(Struct, frozen=True, omit_defaults=True, gc=False):
    """When a job that has not begun is skipped: this long after its enqueue, or at a time."""

    after: float = 0.0
    at: float | None = None

    def deadline(self, enqueued: float) -> float:
        return enqueued + self.after if self.at is None else self.at


class Place(Struct, frozen=True, array_like=True, gc=False):
    """A job's position in one chain or batch."""

    group: str
    step: int = 0  # in a batch: the member's number from 1, or 0 if a running member added it


class Previous(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The result of the preceding chain step, and the name that says how to decode it."""

    name: str
    result: Raw
    encrypted: bool
    cell: str | None = None  # holds the result instead, if it is large
    batch: str | None = None  # the key of a batch, whose members' results stand for the result


class Fair(Struct, frozen=True, array_like=True, gc=False):
    """Jobs of one queue and priority take turns by this key."""

    # A digest, made by the enqueue. A job with none takes no turns, and only passes on its weight.
    key: str = ""
    weight: float = 1.0

    @staticmethod
    def weighted(fair: "Fair | None", weight: float) -> "Fair":
        return Fair(fair.key if fair else "", weight)


class Bulk(Struct, frozen=True, array_like=True, gc=False):
    """Says which other jobs may share this job's call."""

    size: int  # the most in one call. It is halved after a call has failed
    group: str = ""  # a digest of its context


class Awaited(Struct, frozen=True, array_like=True, gc=False):
    """The children of one `gather`. The parent watches one at a time, so few endings write it."""

    watched: str
    numbers: tuple[tuple[int, int], ...]  # runs of their entries' numbers: the first and the last


class Wait(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a suspended job waits for. Any one of these wakes it."""

    until: float | None = None
    signals: tuple[str, ...] = ()
    children: tuple[Awaited, ...] = ()


class Journal(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a job's record says of its steps, signals and children. They are kept in cells."""

    id: str
    wait: Wait | None = None
    has_children: bool = False
    child_broke: bool = False  # during the present run, so it must not wait without looking
    unreceived: int = 0  # signals
    last_signal: int = 0  # the place in line of the latest
    retried: float = 0.0  # when it was last retried by hand


class Parent(Struct, frozen=True, array_like=True, gc=False):
    job: str
    journal: str
    number: int  # of the child's entry there


class Record(
    Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False, tag="job", tag_field="is"
):
    """Decode it with `load_record` or `decode_stored`, which keep fields that it lacks."""

    id: str
    name: str
    args: Raw
    parameters: str = ""  # the arguments' names: a worker that lacks one leaves the job alone
    queue: str = "default"
    priority: int = 0
    delay: float = 0  # counts from the moment that the job's turn comes. An int, like `rank`
    expiry: Expiry | None = None  # the option `expires`, until its first run has ended
    keep: float = DEFAULT_KEEP
    encrypted: bool = False
    tags: tuple[str, ...] = ()
    key: Key | None = None
    limits: tuple[Limit, ...] = ()
    sources: str = ""  # the definitions of limits whose keys have been made, joined by "+"
    hooks: tuple[str, ...] = ()
    places: tuple[Place, ...] = ()  # outermost first
    workflow: str | None = None  # for a callback: the outermost group, whose results it may read
    parent: Parent | None = None
    fair: Fair | None = None
    bulk: Bulk | None = None
    own_options: tuple[str, ...] = ()  # until it is stored: those that beat its workflow's

    # What the job learns through current()
    correlation_id: str | None = None
    trace: dict[str, str] | None = None
    context: Raw = NULL  # the carried variables by name, sealed if the job is encrypted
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
    arrived: float = 0.0  # when it began to wait for its limits: its rank in their lines
    turns: tuple[str, ...] = ()  # the cells that keep its turn at its limits of 1
    permits: tuple[str, ...] = ()  # from format 1: the gates that had let it through
    cancelling: bool = False
    abandoned_by: str | None = None  # the chain that skipped it, and may revive it
    continued_by: str | None = None  # the chain that it started by adding steps
    created: float = 0.0
    due: float = 0.0
    started: float | None = None
    finished: float | None = None
    expires: float | None = None
    progress: float | None = None
    progress_message: str | None = None

    # Its history
    journal: Journal | None = None
    result: Raw = NULL
    error: ErrorRecord | None = None
    attempts: tuple[Attempt, ...] = ()
    runs: int = 0
    failures: int = 0
    releases: int = 0
    crashes: int = 0
    # Runs that ended with a process or a worker. The more there were, the more alone it runs.
    lost_runs: int = field(default=0, name="suspicion")
    retrying_since: float | None = None
    args_part: Part | None = None  # each of these three stands in for its field
    result_part: Part | None = None
    failure_part: Part | None = None
    retry_until: float | None = None  # its next run may not start after this
    failure_group: str = ""  # while it is failed: what it shares with jobs that failed alike
    newer_fields: dict[str, Raw] | None = None  # what a later release stored, to be written back

    @property
    def has_labels(self) -> bool:
        return bool(self.places or self.tags or self.workflow or self.failure_group or self.parent)

    @property
    def labels(self) -> list[str]:
        """The names under which a search finds it. Only that of its failure ever changes."""
        labels = [place.group for place in self.places] + [tag_label(tag) for tag in self.tags]
        if self.parent:
            labels.append(parent_label(self.parent.job))
        if self.failure_group:
            labels.append(failure_label(self.failure_group))
        return [*labels, callback_label(self.workflow)] if self.workflow else labels


def callback_label(workflow: str) -> str:
    return f"callbacks:{workflow}"


def failure_label(group: str) -> str:
    return f"failure:{group}"


def parent_label(job_id: str) -> str:
    return f"parent:{job_id}"


def tag_label(tag: str) -> str:
    return f"tag:{tag}"


_RUNNING = State.RUNNING  # before Python 3.12, looking up a member is slow
_encode = json.Encoder().encode
_decode_record = json.Decoder(Record).decode
_RECORD_FIELDS = frozenset({*Record.__struct_encode_fields__, "is"})


def encode_record(record: Record) -> bytes:
    if record.newer_fields is None:
        return _encode(record)
    known = json.decode(_encode(replace(record, newer_fields=None)), type=dict[str, Raw])
    return _encode(record.newer_fields | known)


def decode_stored(data: bytes | Raw, kind: type[T]) -> T:
    """Decode a value that may hold records, keeping the fields that a later release added."""
    try:
        return json.decode(data, type=kind)
    except ValidationError:
        return json.decode(_set_newer_fields_aside(bytes(data)), type=kind)


def _set_newer_fields_aside(data: bytes) -> bytes:
    if data.startswith(b"["):
        items = json.decode(data, type=list[Raw])
        return _encode([Raw(_set_newer_fields_aside(bytes(item))) for item in items])
    if not data.startswith(b"{"):
        return data
    fields: dict[str, Any] = json.decode(data, type=dict[str, Raw])
    for name in fields.keys() - {"args", "result", "context"}:  # these are the user's
        fields[name] = Raw(_set_newer_fields_aside(bytes(fields[name])))
    if fields.get("is") == Raw(b'"job"') and (newer := fields.keys() - _RECORD_FIELDS):
        fields["newer_fields"] = {name: fields.pop(name) for name in sorted(newer)}
    return _encode(fields)


def load_record(body: bytes, serial: int, token: int, worker: str | None, lane: str = "") -> Record:
    """Rebuild a record from its body and the three fields that a store itself changes.

    A store that leaves the lane out of the body gives it here.
    """
    try:
        record = _decode_record(body)
    except ValidationError:
        record = decode_stored(body, Record)
    record.serial = serial
    record.token = token
    record.lane = record.lane or lane
    if worker and record.worker is None:
        record.state = _RUNNING
        record.worker = worker
        record.claim = token
    return record
