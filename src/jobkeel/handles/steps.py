"""A job's timeline: its steps, waits and children, as users see them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec import json

from jobkeel.engine.connection import Connection
from jobkeel.errors import JobkeelError
from jobkeel.handles.known import KnownJobs
from jobkeel.handles.showing import HIDDEN, ErrorInfo, as_json, decrypt, hide, moment
from jobkeel.model import entries
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import KeyRange, chunked
from jobkeel.model.encryption import unseal
from jobkeel.model.entries import Entry
from jobkeel.model.records import NULL, Record, State
from jobkeel.model.signature import Signature
from jobkeel.policy import journals
from jobkeel.stores.protocol import Store
from jobkeel.wording import shorten

UNLISTED = ("checkpoint", "gather")


def name_or_number(text: str) -> str | int:
    """A step as a command or a request gives it."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 10 else text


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

    @property
    def seconds(self) -> float | None:
        """How long it took, once it has ended."""
        if self.started is None or self.finished is None:
            return None
        return max(0.0, (self.finished - self.started).total_seconds())

    def summary(self, length: int) -> str:
        """The start of its error or its result, as listings may show it."""
        entry = self._values()
        if error := ErrorInfo.of(entry.error, hide if entry.encrypted else str):
            return shorten(str(error), length)
        if entry.value == NULL:
            return ""
        start = bytes(memoryview(entry.value)[: 4 * length + 4]).decode(errors="ignore")
        return HIDDEN if entry.encrypted else shorten(start, length)

    def to_dict(self) -> dict[str, Any]:
        entry, names = self._values(), "number kind name state child_id started finished until"
        error = ErrorInfo.of(entry.error, hide if entry.encrypted else str)
        is_hidden = entry.encrypted and bytes(entry.value) != b"null"
        return {
            **as_json({name: getattr(self, name) for name in names.split()}),
            "result": HIDDEN if is_hidden else json.decode(entry.value),
            "error": error.to_dict() if error else None,
        }


class StepPage(NamedTuple):
    steps: list[StepInfo]
    earlier: int | None  # the `before` of the next page, if there is one


def _may_be_replaced(entry: Entry) -> bool:
    return entry.error is not None or (entry.kind == "signal" and entry.finished is None)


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
            elif entry.kind not in UNLISTED:
                latest.setdefault(entry.first or entry.number, entry)
        return self._infos([latest[number] for number in sorted(latest)])

    def page(self, limit: int, before: int | None) -> StepPage:
        """Its cost does not grow with the journal, so a page can read it at each refresh."""
        journal, read = entries.journal_id(self._job), self._connection.read
        found = read(partial(self._last, limit + 1, before))
        shown = found[-limit:]
        keys = [entries.result_key(journal, entry.child) for entry in shown if entry.child]
        for chunk in chunked(keys):
            for cell in read(lambda store: store.cells(chunk)):  # noqa: B023
                result = cell_value(cell, Entry)
                self._results[result.child] = result
        steps = self._infos(shown)
        return StepPage(steps, steps[0].number if len(found) > limit else None)

    def _last(self, count: int, before: int | None, store: Store) -> list[Entry]:
        """The latest entry of each of the last `count` calls that began below `before`."""
        journal = entries.journal_id(self._job)
        timeline = entries.timeline_prefix(journal)
        end = None if before is None else entries.entry_key(journal, before)
        latest: dict[int, Entry] = {}
        begun = 0
        for entry in journals.scan(store, KeyRange(timeline, end)):
            if entry.kind not in UNLISTED:
                number = entry.first or entry.number
                latest.setdefault(number, entry)
                if (begun := begun + (number == entry.number)) == count:
                    break
        latest = {number: latest[number] for number in sorted(latest)[-count:]}
        # A wait or a failure may have been settled by an entry that is above this page.
        unsettled = {number for number, entry in latest.items() if _may_be_replaced(entry)}
        if before is not None and unsettled:
            for entry in journals.scan(store, KeyRange(timeline)):
                if entry.number < before or not unsettled:
                    break
                if entry.first in unsettled:
                    latest[entry.first] = entry
                    unsettled.remove(entry.first)
        return list(latest.values())

    def _infos(self, shown: Sequence[Entry]) -> list[StepInfo]:
        read = self._connection.read
        ids = [e.child for e in shown if e.child and e.child not in self._results]
        for chunk in chunked(ids):
            some = read(lambda store: store.jobs(chunk))  # noqa: B023
            self._children |= {child.id: child for child in some}
        return [self._info(entry) for entry in shown]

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
