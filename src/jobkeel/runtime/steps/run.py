"""One run of a job that uses steps or waits: what it has saved, and whether it may go on."""

import inspect
import itertools
import sys
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple, NoReturn, Protocol

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.client.producer import Producer
from jobkeel.definitions.job import Owner
from jobkeel.engine.asyncify import is_in_loop
from jobkeel.engine.clock import StoreClock
from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import Extension
from jobkeel.errors import Fail, StepChanged, StepFailed, StoreError
from jobkeel.model import entries
from jobkeel.model.changes import KeyRange
from jobkeel.model.encryption import seal, unseal, unseal_text
from jobkeel.model.entries import MOST_ENTRIES, Entry, Kind, SavedCall
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord, Record, Wait
from jobkeel.policy import journals
from jobkeel.runtime.failures import Stopped, Suspended, describe
from jobkeel.runtime.steps import exceptions, saver
from jobkeel.runtime.steps.effects import Operation, Read, Save, Until

# The most `gather`s in one wait. The others are looked at when one of these wakes the job.
MOST_GATHERS = 50
# Before a wait ends the run, the job's other tasks get this many turns of the loop to act on what
# has just happened: to begin their next step, to raise, or to cancel the wait.
QUIET_TURNS = 20
_decode_call = json.Decoder(SavedCall).decode
_reading_clock: dict[Connection, threading.Lock] = {}
_own_failures = ContextVar[tuple[int, ...]]("jobkeel_own_failures", default=())


inside_step = ContextVar("jobkeel_inside_step", default=False)


class RunsJobs(Owner, Protocol):
    extensions: list[Extension]

    @property
    def producer(self) -> Producer: ...

    def connection(self, name: str | None = None) -> Connection: ...


class RunningJob:
    """What a run needs of its job's context."""

    app: RunsJobs
    record: Record
    connection: str
    stopping: bool
    latest_progress: tuple[float, str | None] | None

    @property
    @abstractmethod
    def is_inline(self) -> bool: ...


class _Failure(NamedTuple):
    """A step's exception that the job has yet to catch, or to fail with."""

    entry: Entry
    bystanders: set[Any]  # the tasks that were running beside it


class Run:
    def __init__(self, context: RunningJob) -> None:
        self.context = context
        self.record = context.record
        self.connection = context.app.connection(context.connection)
        self.claim = saver.Claim(context.record)
        self.is_secret = context.record.encrypted
        self.saved: dict[str, Entry] = {}  # by identity
        self.results: dict[str, Entry] = {}  # by child
        self.children: dict[str, Entry] = {}
        self.checkpoint: Entry | None = None
        self.under_way: set[object] = set()  # the operations that must end before the run does
        self.busy_keys: set[str] = set()
        self.repeats: dict[str, int] = {}  # for each key, how often its step has raised
        self.functions: dict[str, object] = {}  # the code of each step's name
        self.ending: Outcome | None = None  # how the run ends, whatever the job's code does
        clock = self.connection.clock
        self._store_clock = clock if isinstance(clock, StoreClock) else None
        self._is_loaded = context.record.journal is None
        self._loading = threading.Lock()
        self._numbers = itertools.count(1)
        self._calls: defaultdict[tuple[Kind, str], Iterator[int]] = defaultdict(itertools.count)
        self._totals = {True: 0, False: 0}  # of children, and of all else
        self._failures: list[_Failure] = []
        self._waits: list[Wait] = []

    # What is saved

    def identity(self, kind: Kind, name: str) -> str:
        """For the next call of this name. Take it before the first effect, to keep the order."""
        return f"{kind}:{next(self._calls[kind, name])}:{name}"

    def load(self) -> Operation[None]:
        """Every operation begins with this."""
        if self._store_clock is not None and self._store_clock.is_stale():
            yield Read(self.claim, self._read_clock)
        if not self._is_loaded:
            yield Read(self.claim, self._load)

    def _read_clock(self) -> None:
        with _reading_clock.setdefault(self.connection, threading.Lock()):  # one read serves all
            self.connection.clock.now()

    def _load(self) -> None:
        journal = self.claim.journal
        keys = KeyRange(entries.prefix(journal), entries.signals_prefix(journal))
        with self._loading:
            if self._is_loaded:
                return
            found = self.connection.read(lambda store: list(journals.scan(store, keys)))
            for entry in reversed(found):
                self.remember(entry)
            for entry in self.saved.values():
                self._totals[entry.kind == "child"] += 1
            self._numbers = itertools.count(max((each.number for each in found), default=0) + 1)
            self._is_loaded = True

    def remember(self, entry: Entry) -> None:
        if entry.kind == "checkpoint":
            self.checkpoint = entry
        elif entry.kind == "result":
            self.results[entry.child or ""] = entry
        else:
            self.saved[self.call_of(entry).identity] = entry
            if entry.kind == "child":
                self.children[entry.child or ""] = entry

    def call_of(self, entry: Entry) -> SavedCall:
        return _decode_call(unseal(entry.call, entry.encrypted))

    def find(self, call: SavedCall) -> Entry | None:
        """The saved entry for this call, or None if it must run, as after an uncaught error."""
        entry = self.saved.get(call.identity)
        if entry is None or (entry.error and entry.kind != "signal" and not entry.was_caught):
            return None
        if self.call_of(entry).arguments != call.arguments:
            what = "child job" if entry.kind == "child" else "step"
            self.fail(
                StepChanged(
                    f"The {what} {entry.name!r} is saved with other arguments than it has now. "
                    "Move what varies between runs (the time, random values, queries) into a step "
                    "of its own, and give steps that run in no fixed order a key=. To run it "
                    f"again: app.retry({self.record.id!r}, from_step={entry.name!r})"
                )
            )
        return entry

    def whole(self, entry: Entry) -> Operation[Entry]:
        if entry.part is not None:
            read = self.connection.read
            entry = yield Read(self.claim, lambda: read(lambda store: journals.whole(store, entry)))
            if entry.part is not None:
                raise StoreError(f"The saved value of {entry.name!r} is missing from the store.")
        return entry

    def sealed(self, data: bytes) -> Raw:
        return seal(data) if self.is_secret else Raw(data)

    def new_entry(self, kind: Kind, name: str, call: SavedCall) -> Entry:
        earlier = self.saved.get(call.identity)
        if earlier is None:
            self.make_room(1, for_children=kind == "child")
        first = (earlier.first or earlier.number) if earlier else 0
        entry = Entry(kind, name, next(self._numbers), first, self.sealed(json.encode(call)))
        entry.started, entry.encrypted = self.now(), self.is_secret
        return entry

    def next_number(self) -> int:
        return next(self._numbers)

    def make_room(self, count: int, *, for_children: bool, is_trial: bool = False) -> None:
        if self._totals[for_children] + count > MOST_ENTRIES:
            what = "children" if for_children else "steps and waits"
            cure = "Do more in each, or let child jobs each take a share of the work"
            self.fail(Fail(f"A job can have at most {MOST_ENTRIES:,} {what}. {cure}"))
        if not is_trial:
            self._totals[for_children] += count

    def write(
        self, rule: saver.Rule, numbers: list[int], size: int = 0, *, is_plain: bool = False
    ) -> Operation[list[Entry]]:
        write = saver.Write(self.claim, rule, numbers, size)
        yield Save(self.connection, write, is_inline=self.context.is_inline, is_plain=is_plain)
        if write.error is not None:
            raise write.error
        if self.claim.is_lost or self.claim.is_over:
            self.end_as(Ending.INTERRUPTED, "its worker had lost it")
            raise Suspended
        return write.saved

    def save(self, entry: Entry) -> Operation[list[Entry]]:
        return self.write(saver.saving([entry]), [entry.number], len(entry.value), is_plain=True)

    # Exceptions

    def note_failure(self, entry: Entry, error: Exception) -> None:
        entry.error, entry.finished = describe(error, secret=self.is_secret), self.now()
        entry.exception = self.sealed(exceptions.dump(error))
        bystanders = set()
        if is_in_loop():
            import asyncio

            bystanders = asyncio.all_tasks()
        self._failures.append(_Failure(entry, bystanders))
        _own_failures.set((*_own_failures.get()[-100:], id(entry)))

    def raise_again(self, entry: Entry) -> NoReturn:
        assert entry.error is not None
        if (error := exceptions.load(unseal(entry.exception, entry.encrypted))) is not None:
            raise error
        message = unseal_text(entry.error.message).decode() if entry.encrypted else None
        shown = ErrorRecord(entry.error.type, entry.error.message if message is None else message)
        raise StepFailed(f"In an earlier run, {entry.name} raised {shown}")

    def _take_caught(self) -> list[Entry]:
        """The steps' failures that the job has evidently caught, since the calling code went on.

        A call from a task that only ran beside the failed one is no evidence of that: the
        exception may still be on its way up, and fail the job.
        """
        task = None
        if is_in_loop():
            import asyncio

            task = asyncio.current_task()
        is_root, own = _is_jobs_own_code(task), _own_failures.get()
        caught = [
            each
            for each in self._failures
            if is_root or id(each.entry) in own or (task and task not in each.bystanders)
        ]
        for each in caught:
            with suppress(ValueError):  # another thread has taken it
                self._failures.remove(each)
        return [replace(each.entry, was_caught=True) for each in caught]

    # Going on, and ending

    def now(self) -> float:
        """It never asks the store, which would block the loop, and fail in an outage."""
        if self._store_clock is None:
            return self.connection.clock.now()
        return monotonic() + self._store_clock.offset

    def go_on(self, operation: object) -> Operation[None]:
        """Call this before new work. It ends the run here if the job is to stop.

        Otherwise the operation counts as under way, until the caller calls `leave`.
        """
        if self.ending is None:
            if self.claim.stored is not None and self.claim.stored.cancelling:
                self.end_as(Ending.CANCELLED)
            elif self.context.stopping:
                self.end_as(
                    Ending.INTERRUPTED, "its worker was stopping, so it handed the job back"
                )
        if self.ending is not None:
            yield from self._halt()
        self.under_way.add(operation)
        if self._failures and (caught := self._take_caught()):
            yield from self.write(saver.saving(caught), [entry.number for entry in caught])

    def leave(self, operation: object) -> None:
        self.under_way.discard(operation)

    def suspend(self, operation: object, wait: Wait) -> Operation[NoReturn]:
        self.leave(operation)
        self._waits.append(wait)
        try:
            yield Until(lambda: not self.under_way, QUIET_TURNS)
        except BaseException:  # the job has cancelled this wait
            if self.ending is None:
                self._waits.remove(wait)
            raise
        self.end_as(Ending.SUSPENDED)
        raise Suspended

    def _halt(self) -> Operation[NoReturn]:
        # Let other tasks' steps finish first, as a task group cancels them once this one raises.
        yield Until(lambda: not self.under_way, 1)
        raise Suspended

    def end_as(self, ending: Ending, why: str | None = None) -> None:
        error = None if why is None else ErrorRecord("Interrupted", why)
        self.ending = self.ending or Outcome(ending, error=error)

    def fail(self, error: Exception) -> NoReturn:
        """Fail the job for good, even if its code catches the error."""
        try:
            raise error
        except Exception:
            described = describe(error, secret=self.is_secret)
            self.ending = self.ending or Outcome(Ending.FAILED, error=described, final=True)
            raise

    def end(self, outcome: Outcome) -> Operation[Outcome]:
        """Let the steps of other tasks finish, and return how the run has ended."""
        is_stopped = outcome.error and outcome.error.type in (Stopped.__name__, "CancelledError")
        try:
            if not is_stopped:
                outcome = self.ending = self.ending or outcome
                if self.under_way:
                    yield Until(lambda: not self.under_way)
                if failed := [each.entry for each in self._failures]:  # for the job's timeline
                    with suppress(Suspended, StoreError):
                        yield from self.write(saver.saving(failed), [e.number for e in failed])
        finally:
            self.claim.is_over = True
            self.ending = self.ending or outcome
        if outcome.ending is Ending.SUSPENDED:
            outcome.wait, outcome.progress = _merged(self._waits), self.context.latest_progress
        outcome.has_saved = self.claim.stored is not self.record
        return outcome


def _merged(waits: list[Wait]) -> Wait:
    return Wait(
        min((wait.until for wait in waits if wait.until is not None), default=None),
        tuple(dict.fromkeys(name for wait in waits for name in wait.signals)),
        tuple(each for wait in waits for each in wait.children)[:MOST_GATHERS],
    )


def _is_jobs_own_code(task: Any) -> bool:
    """Whether the caller is the job's function itself, and no task or thread that it started."""
    frame = sys._getframe()
    while frame.f_globals.get("__name__") != "jobkeel.runtime.execution" or (
        frame.f_code.co_name not in ("run", "arun")
    ):
        if frame.f_back is None:
            return False
        frame = frame.f_back
    return task is None or bool(frame.f_code.co_flags & inspect.CO_COROUTINE)
