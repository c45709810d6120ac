"""A job's timeline: its steps, waits and children, as users see them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import json

from jobkeel.engine.connection import Connection
from jobkeel.errors import JobkeelError
from jobkeel.handles.known import KnownJobs
from jobkeel.handles.showing import HIDDEN, ErrorInfo, as_json, decrypt, hide, moment
from jobkeel.model import entries
from jobkeel.model.changes import CHUNK, KeyRange
from jobkeel.model.encryption import unseal
from jobkeel.model.entries import Entry
from jobkeel.model.records import Record, State
from jobkeel.model.signature import Signature
from jobkeel.policy import journals


class StepInfo:
    """A step, a wait or a child. Attributes decrypt its values; `to_dict` and `repr` do not."""

    def __init__(
        self,
        entry: Entry,
        state: State,
        values: Callable[[], Entry],
        signature: Signature | None,
        finished: float | None,
    ) -> None:
        self._values, self._signature = values, signature
        self.number = entry.first or entry.number  # `from_step` takes this too
        self.kind, self.name, self.state = entry.kind, entry.name, state
        self.child_id = entry.child
        self.started, self.finished = moment(entry.started), moment(finished)
        self.until = moment(entry.until)  # a sleep's end, or a signal's timeout

    def __repr__(self) -> str:
        return f"<StepInfo {self.kind} {self.name} {self.state}>"

    @property
    def result(self) -> Any:
        """With its annotated type, if this App knows the step or the child's job."""
        entry = self._values()
        data = unseal(entry.value, entry.encrypted)
        if self._signature is not None and self.state is State.SUCCEEDED:
            with suppress(JobkeelError):
                return self._signature.decode_result(data)
        return json.decode(data)

    @property
    def error(self) -> ErrorInfo | None:
        entry = self._values()
        return ErrorInfo.of(entry.error, decrypt if entry.encrypted else str)

    def to_dict(self) -> dict[str, Any]:
        entry, names = self._values(), "number kind name state child_id started finished until"
        error = ErrorInfo.of(entry.error, hide if entry.encrypted else str)
        is_hidden = entry.encrypted and bytes(entry.value) != b"null"
        return {
            **as_json({name: getattr(self, name) for name in names.split()}),
            "result": HIDDEN if is_hidden else json.decode(entry.value),
            "error": error.to_dict() if error else None,
        }


class Timeline:
    def __init__(self, job: Record, connection: Connection, registry: KnownJobs) -> None:
        self._job, self._connection, self._registry = job, connection, registry
        self._results: dict[str | None, Entry] = {}
        self._children: dict[str | None, Record] = {}

    def read(self) -> list[StepInfo]:
        journal, read = entries.journal_id(self._job), self._connection.read
        keys = KeyRange(entries.prefix(journal), entries.signals_prefix(journal))
        latest: dict[int, Entry] = {}
        for entry in read(lambda store: list(journals.scan(store, keys))):
            if entry.kind == "result":
                self._results[entry.child] = entry
            elif entry.kind not in ("checkpoint", "gather"):
                latest.setdefault(entry.first or entry.number, entry)
        ids = [e.child for e in latest.values() if e.child and e.child not in self._results]
        for first in range(0, len(ids), CHUNK):
            some = read(lambda store: store.jobs(ids[first : first + CHUNK]))  # noqa: B023
            self._children |= {child.id: child for child in some}
        return [self._info(latest[number]) for number in sorted(latest)]

    def _info(self, entry: Entry) -> StepInfo:
        if entry.kind == "child":
            return self._of_child(entry)
        finished, job = entry.finished, self._job
        if entry.kind == "sleep" and (entry.until or 0) <= (job.finished or self._now()):
            finished = entry.until
        if finished is None:
            state = State.WAITING if job.finished is None else State.CANCELLED
        else:
            state = State.FAILED if entry.error else State.SUCCEEDED
        signature = self._registry.steps.get(entry.name) if entry.kind == "step" else None
        return StepInfo(entry, state, partial(self._whole, entry), signature, finished)

    def _of_child(self, entry: Entry) -> StepInfo:
        known, values = self._registry.get(entry.name), self._results.get(entry.child)
        state = State.SUCCEEDED
        if values is None:
            child = self._children.get(entry.child)
            state, values = child.state if child else State.CANCELLED, Entry("result", entry.name)
            if child is not None:
                values.value, values.error = child.result, child.error
                values.finished, values.encrypted = child.finished, child.encrypted
        signature = known.signature if known else None
        return StepInfo(entry, state, partial(self._whole, values), signature, values.finished)

    def _whole(self, entry: Entry) -> Entry:
        return self._connection.read(lambda store: journals.whole(store, entry))

    def _now(self) -> float:
        return self._connection.clock.now()
