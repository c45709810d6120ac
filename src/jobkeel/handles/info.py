"""Snapshots of jobs and batches, as users see them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from msgspec import Raw, json

from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import JobkeelError
from jobkeel.handles.known import KnownJobs
from jobkeel.handles.showing import HIDDEN, ErrorInfo, Reveal, as_json, decrypt, hide, moment
from jobkeel.handles.steps import StepInfo, StepPage, Timeline
from jobkeel.model.carried import public_context
from jobkeel.model.encryption import unseal
from jobkeel.model.lanes import line_of, parameter_names
from jobkeel.model.records import NULL, Ending, Limit, Record, State, Wait
from jobkeel.policy import groups
from jobkeel.policy.waits import wait_of


@dataclass(frozen=True)
class AttemptInfo:
    """One run. `started` is None if its worker died before it could say."""

    number: int
    outcome: Ending
    worker: str
    started: datetime | None
    finished: datetime | None
    error: ErrorInfo | None

    @property
    def traceback(self) -> str | None:
        return self.error.traceback if self.error else None

    def to_dict(self) -> dict[str, Any]:
        times = {"started": self.started, "finished": self.finished}
        fields = {"number": self.number, "outcome": self.outcome, "worker": self.worker}
        error = self.error.to_dict() if self.error else None
        return {**as_json(fields | times), "error": error}


class JobInfo:
    """A job at one moment. Attributes decrypt an encrypted job; `to_dict` and `repr` do not."""

    def __init__(
        self,
        record: Record,
        registry: KnownJobs,
        connection: str = DEFAULT,
        load: Callable[[Record], Record] | None = None,
    ) -> None:
        self._record, self._load = record, load
        self._waits_at: Limit | None = None
        self._job, self._registry = registry.get(record.name), registry
        self.connection = connection
        self.id = record.id
        self.name = record.name
        self.queue = record.queue
        self.priority = record.priority
        self.state: State = record.state
        self.tags = list(record.tags)
        self.worker = record.worker
        self.progress = record.progress
        self.correlation_id = record.correlation_id
        self.created = datetime.fromtimestamp(record.created, UTC)
        self.due = moment(record.due or None)
        self.finished = moment(record.finished)
        latest = record.attempts[-1].started if record.attempts and not record.worker else None
        self.started = moment(record.started or latest)
        self.parent_id = record.parent and record.parent.job
        self.batch_id = _group_id(record, groups.BATCH)
        self.chain_id = _group_id(record, groups.CHAIN)

    def __repr__(self) -> str:
        return f"<JobInfo {self.id} {self.name} {self.state}>"

    @property
    def record(self) -> Record:
        """With `load`, its large values are read when they are first wanted."""
        if self._load is not None:
            self._record, self._load = self._load(self._record), None
        return self._record

    def wait_at(self, limit: Limit) -> None:
        """Show a ready job as waiting, as it will be once a worker has looked at it."""
        self.state, self._waits_at = State.WAITING, limit

    @property
    def args(self) -> dict[str, Any]:
        """By name. They have their annotated types if this App knows the job."""
        data = unseal(self.record.args, self.record.encrypted)
        if self._job is not None and self._job.signature.accepts(self.parameters):
            with suppress(JobkeelError):
                return self._job.signature.decode(data)
        plain: dict[str, Any] = json.decode(data)
        return plain

    @property
    def context(self) -> dict[str, Any]:
        """The carried variables that were set at its enqueue, by name."""
        with suppress(JobkeelError):
            return self._registry.carried.decode(self._record.context)
        return json.decode(unseal(self._record.context, True)) or {}

    @property
    def public_context(self) -> dict[str, Any] | str:
        """The context as listings may show it."""
        is_hidden = self._record.encrypted and self._record.context != NULL
        return HIDDEN if is_hidden else public_context(self._record)

    @property
    def parameters(self) -> frozenset[str]:
        return parameter_names(self.record.parameters)

    @property
    def result(self) -> Any:
        data = unseal(self.record.result, self.record.encrypted)
        if self._job is not None and self.state is State.SUCCEEDED:
            with suppress(JobkeelError):
                return self._job.signature.decode_result(data)
        return json.decode(data)

    @property
    def error(self) -> ErrorInfo | None:
        return ErrorInfo.of(self.record.error, self._decrypt)

    @property
    def progress_message(self) -> str | None:
        return self.record.progress_message and self._decrypt(self.record.progress_message)

    @property
    def attempts(self) -> list[AttemptInfo]:
        """The runs that have ended, oldest first: the latest 100."""
        return self._attempts(self._decrypt)

    @cached_property
    def steps(self) -> list[StepInfo]:
        """Its steps, waits and children, in order. They are read when this is first used."""
        if self._record.journal is None:
            return []
        connection = self._registry.connection(self.connection)
        return Timeline(self._record, connection, self._registry).read()

    def latest_steps(self, limit: int, before: int | None = None) -> StepPage:
        """A page of `steps`: the last `limit` of those whose number is below `before`."""
        if self._record.journal is None:
            return StepPage([], None)
        connection = self._registry.connection(self.connection)
        return Timeline(self._record, connection, self._registry).page(limit, before)

    async def asteps(self) -> list[StepInfo]:
        return await in_thread(lambda: self.steps)

    @property
    def waiting_for(self) -> str | None:
        """Why a waiting job waits."""
        if self.state is not State.WAITING:
            return None
        if wait := wait_of(self._record):
            return _describe(wait)
        for limit in self._record.limits:
            if limit == self._waits_at or self._record.lane.startswith(line_of(limit.gate, "")):
                what = "breaker" if limit.kind == "breaker" else f"{limit.kind} limit"
                return f"the {what} {limit.label!r}" if limit.label else f"a {what}"
        return "an earlier step of its chain"

    def _attempts(self, reveal: Reveal) -> list[AttemptInfo]:
        return [
            AttemptInfo(
                run.number,
                run.outcome,
                run.worker,
                moment(run.started),
                moment(run.finished),
                ErrorInfo.of(run.error, reveal),
            )
            for run in self.record.attempts
        ]

    def _hide(self, text: str) -> str:
        return hide(text) if self.record.encrypted else text

    def _decrypt(self, text: str) -> str:
        return decrypt(text) if self.record.encrypted else text

    def _shown(self, data: Raw) -> Any:
        return HIDDEN if self.record.encrypted and bytes(data) != b"null" else json.decode(data)

    @property
    def public_error(self) -> ErrorInfo | None:
        """The error as logs and listings may show it."""
        return ErrorInfo.of(self.record.error, self._hide)

    @property
    def attempt_error(self) -> ErrorInfo | None:
        """What ended the latest run, as logs and listings may show it."""
        attempts = self.record.attempts
        return ErrorInfo.of(attempts[-1].error, self._hide) if attempts else None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON for listings."""
        names = (
            "id name queue connection priority state tags worker created due started finished "
            "progress waiting_for batch_id chain_id parent_id correlation_id"
        )
        error, message = self.public_error, self.record.progress_message
        return {
            **as_json({name: getattr(self, name) for name in names.split()}),
            "progress_message": message and self._hide(message),
            "args": self._shown(self.record.args),
            "context": self.public_context,
            "result": self._shown(self.record.result),
            "error": error.to_dict() if error else None,
            "attempts": [attempt.to_dict() for attempt in self._attempts(self._hide)],
        }


def _describe(wait: Wait) -> str:
    reasons = [f"the signal {name!r}" for name in wait.signals]
    reasons += ["its child jobs"] if wait.children else []
    until = f"{moment(wait.until):%Y-%m-%d %H:%M:%S} UTC" if wait.until else ""
    if not reasons:
        return f"the end of its sleep, at {until}"
    return " or ".join(reasons) + (f", until {until}" if until else "")


def _group_id(record: Record, prefix: str) -> str | None:
    key = groups.own_group(record, prefix)
    return key and key.removeprefix(prefix)


@dataclass(frozen=True)
class BatchInfo:
    id: str
    name: str | None
    connection: str
    total: int
    pending: int
    succeeded: int
    failed: int
    cancelled: int
    skipped: int
    progress: float
    finished: bool
    was_cancelled: bool
    created: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, key: str, batch: groups.Batch, connection: str) -> Self:
        ended = sum(batch.ended.values())
        total = ended + batch.pending + batch.coming
        return cls(
            id=key.removeprefix(groups.BATCH),
            name=batch.name,
            connection=connection,
            total=total,
            pending=batch.pending + batch.coming,
            succeeded=batch.ended.get(State.SUCCEEDED, 0),
            failed=batch.ended.get(State.FAILED, 0),
            cancelled=batch.ended.get(State.CANCELLED, 0),
            skipped=batch.ended.get(State.SKIPPED, 0),
            progress=ended / total if total else float(batch.started),
            finished=not batch.has_open_parts
            and (batch.finished is not None or not batch.started)
            and (batch.started or total > 0),
            was_cancelled=batch.cancelled,
            created=datetime.fromtimestamp(batch.created, UTC),
            finished_at=moment(batch.finished),
        )

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = as_json(asdict(self))
        return plain
