"""Calling a step in a job: its saved result, or else its code and then a save."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from jobkeel.definitions import calling
from jobkeel.definitions.step import AnyStep
from jobkeel.errors import Fail, InvalidArguments, InvalidResult, StepChanged
from jobkeel.handles.results import NewerResult
from jobkeel.model.encryption import unseal
from jobkeel.model.entries import Entry, SavedCall
from jobkeel.model.ids import digest
from jobkeel.model.signature import Signature
from jobkeel.runtime.steps.effects import Invoke, Operation, Until
from jobkeel.runtime.steps.run import Run, inside_step


def call(
    run: Run, step: AnyStep, args: Any, kwargs: dict[str, Any], invoke: Callable[[], Any]
) -> Operation[Any]:
    """Identify the step now, so that steps match by the order of calling, not of awaiting."""
    signature = step.signatures[run.is_secret]
    code = getattr(step.function, "__code__", None)
    if run.functions.setdefault(step.name, code) is not code:
        run.fail(Fail(f"This job calls two steps named {step.name!r}. Give one another name="))
    if injected := signature.dependencies.keys() & kwargs.keys():
        kwargs = {name: value for name, value in kwargs.items() if name not in injected}
    try:
        arguments = signature.bind(args, kwargs)
        signature.encode(arguments, step.app.max_size)
    except InvalidArguments as error:
        run.fail(error)
    arguments = signature.as_they_arrive(arguments)
    inputs = digest(signature.canonical(arguments))[:20]
    if step.key is None:
        return _once(run, step, SavedCall(run.identity("step", step.name), inputs), invoke)
    key = digest(step.name, step.key(signature.with_defaults(arguments)))
    return _by_key(run, step, key, inputs, invoke)


def _by_key(
    run: Run, step: AnyStep, key: str, inputs: str, invoke: Callable[[], Any]
) -> Operation[Any]:
    if key in run.busy_keys:
        yield Until(lambda: key not in run.busy_keys)
    run.busy_keys.add(key)
    try:
        saved_call = SavedCall(f"key:{run.repeats.get(key, 0)}:{key}", inputs)
        return (yield from _once(run, step, saved_call, invoke))
    except Exception:
        run.repeats[key] = run.repeats.get(key, 0) + 1  # so that the job can try it again
        raise
    finally:
        run.busy_keys.discard(key)


def _once(run: Run, step: AnyStep, saved: SavedCall, invoke: Callable[[], Any]) -> Operation[Any]:
    signature = step.signatures[run.is_secret]
    yield from run.load()
    if (entry := run.find(saved)) is not None:
        entry = yield from run.whole(entry)
        if entry.error is not None:
            run.raise_again(entry)
        return _saved_result(run, signature, entry)
    try:
        yield from run.go_on(saved)
        entry = run.new_entry("step", step.name, saved)
        if not (extensions := run.context.app.extensions):
            return (yield from _run_and_save(run, step, entry, invoke))
        with ExitStack() as stack:
            for extension in extensions:
                if manager := extension.around_step(run.record, step.name):
                    stack.enter_context(manager)
            return (yield from _run_and_save(run, step, entry, invoke))
    finally:
        run.leave(saved)


def _run_and_save(
    run: Run, step: AnyStep, entry: Entry, invoke: Callable[[], Any]
) -> Operation[Any]:
    signature, token = step.signatures[run.is_secret], inside_step.set(True)
    try:
        value = yield Invoke(invoke)
        value = value if step.is_async else calling.finish(value)
    except Exception as error:
        run.note_failure(entry, error)
        raise
    finally:
        inside_step.reset(token)
    try:
        data = signature.encode_result(value, step.app.max_size)
    except InvalidResult as error:
        run.note_failure(entry, error)
        run.fail(error)
    entry.value, entry.finished = run.sealed(data), run.now()
    yield from run.save(entry)
    if step.key is not None:
        run.remember(entry)
    return signature.decode_result(data)  # just what a later run will get


def _saved_result(run: Run, signature: Signature, entry: Entry) -> Any:
    data = unseal(entry.value, entry.encrypted)
    try:
        value = signature.decode_result(data)
    except InvalidResult as error:
        cure = f"app.retry({run.record.id!r}, from_step={entry.name!r})"
        run.fail(StepChanged(f"{error}. Restore its annotation, or run it again: {cure}"))
    if paths := signature.unknown_in_result(data):
        raise NewerResult(entry.name, paths)
    return value
