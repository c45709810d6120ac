"""Sleeps, signals and the checkpoint."""

from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from jobkeel.errors import InvalidArguments, SignalTimeout
from jobkeel.model import checks, loose_values
from jobkeel.model.checks import Duration
from jobkeel.model.encryption import unseal
from jobkeel.model.entries import Entry, SavedCall
from jobkeel.model.records import ErrorRecord, Record, Wait
from jobkeel.policy import journals, signals
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.runtime.steps.effects import Operation
from jobkeel.runtime.steps.run import Run


def _moment(run: Run, when: Duration | datetime, what: str) -> float:
    if isinstance(when, datetime):
        return checks.timestamp(when, what)
    return run.now() + checks.seconds(when, what)


def sleep(run: Run, when: Duration | datetime) -> Operation[None]:
    call = SavedCall(run.identity("sleep", "sleep"))
    yield from run.load()
    until = _moment(run, when, "A sleep")
    entry = run.find(call)
    if entry is not None and (entry.until or 0.0) <= run.now():
        return
    try:
        yield from run.go_on(call)
        if entry is None:
            entry = replace(run.new_entry("sleep", "sleep", call), until=until)
            yield from run.save(entry)
        if (entry.until or 0.0) > run.now():
            yield from run.suspend(call, Wait(until=entry.until))
    finally:
        run.leave(call)


def receive(run: Run, name: str, kind: Any, timeout: Duration | datetime | None) -> Operation[Any]:
    name = checks.name(name, "A signal's name")
    call = SavedCall(run.identity("signal", name))
    yield from run.load()
    until = None if timeout is None else _moment(run, timeout, "timeout")
    entry = run.find(call)
    if entry is None or entry.finished is None:
        try:
            yield from run.go_on(call)
            new = replace(run.new_entry("signal", name, call), until=until)
            if entry is not None:
                new.started, new.until = entry.started, entry.until
            rule = partial(_take_signal, waiting=new, is_new=entry is None)
            entry = next(iter((yield from run.write(rule, [new.number]))), new)
            if entry.finished is None:
                yield from run.suspend(call, Wait(until=entry.until, signals=(name,)))
        finally:
            run.leave(call)
    entry = yield from run.whole(entry)
    if entry.error is not None:
        raise SignalTimeout(f"No signal {name!r} came in time.")
    cure = f"To drop it and wait for another: app.retry({run.record.id!r}, from_step={name!r})"
    data = unseal(entry.value, entry.encrypted)
    return loose_values.decode(data, kind, f"The signal {name!r}", cure)


def _take_signal(unit: UnitOfWork, job: Record, waiting: Entry, is_new: bool) -> list[Entry]:
    entry = signals.receive(unit, job, waiting)
    if entry is None and waiting.until is not None and unit.now >= waiting.until:
        entry = replace(waiting, error=ErrorRecord("SignalTimeout"), finished=unit.now)
    return journals.save(unit, job, [entry or waiting]) if entry or is_new else []


def save(run: Run, value: object) -> Operation[None]:
    most = run.context.app.max_size
    try:
        data = loose_values.encode(value, "The checkpoint", most, secret=run.is_secret)
    except InvalidArguments as error:
        run.fail(error)
    yield from run.load()
    entry = Entry("checkpoint", "checkpoint", run.next_number(), value=run.sealed(data))
    entry.finished, entry.encrypted = run.now(), run.is_secret
    yield from run.write(partial(journals.save_checkpoint, checkpoint=entry), [], len(data))
    run.checkpoint = entry


def save_and_go_on(run: Run, value: object) -> Operation[None]:
    """A stopping worker hands the job back here, with the checkpoint saved."""
    if run.ending is None:
        yield from save(run, value)
    operation = object()
    try:
        yield from run.go_on(operation)
    finally:
        run.leave(operation)


def saved(run: Run, kind: Any) -> Operation[Any]:
    yield from run.load()
    if run.checkpoint is None:
        return None
    entry = yield from run.whole(run.checkpoint)
    cure = "Give a type that also takes what older code has saved"
    return loose_values.decode(unseal(entry.value, entry.encrypted), kind, "The checkpoint", cure)
