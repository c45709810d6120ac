"""Starting child jobs, and waiting for their results."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from jobkeel.definitions.call import Call
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import ConfigurationError, JobFailed
from jobkeel.handles import lookup
from jobkeel.handles.handles import Handle, failure_of
from jobkeel.handles.results import decode_result
from jobkeel.model import entries
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK_BYTES, chunked
from jobkeel.model.encryption import seal
from jobkeel.model.entries import MOST_ENTRIES, Entry, SavedCall
from jobkeel.model.ids import digest
from jobkeel.model.plans import Inherited, Receipt, Submission, inherit
from jobkeel.model.records import BROKEN, NULL, Awaited, Previous, Record, State, Wait
from jobkeel.policy import children
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.runtime.steps.effects import Operation, Read
from jobkeel.runtime.steps.run import Run

# The most ranges of children's numbers in one wait. The parent waits for any other children after
# it has woken.
MOST_RUNS = 100
Child = Call[Any] | Handle[Any]


def start(run: Run, call: Call[Any]) -> Operation[Handle[Any]]:
    if not isinstance(call, Call):
        raise _not_a_child(call)
    [entry] = yield from _start_all(run, [call])
    return call.handle(run.connection, Receipt(entry.child or ""))


def gather(run: Run, given: Iterable[Child]) -> Operation[list[Any]]:
    if isinstance(given, Call | Handle):
        raise ConfigurationError("gather takes a list of calls or handles. For one call, use run")
    items = list(islice(given, MOST_ENTRIES + 1))
    for item in items:
        if not isinstance(item, Call | Handle):
            raise _not_a_child(item)
    started = iter((yield from _start_all(run, [i for i in items if isinstance(i, Call)])))
    awaited = [next(started) if isinstance(i, Call) else _entry_of(run, i) for i in items]
    call = SavedCall(run.identity("gather", digest(*(each.child or "" for each in awaited))))
    if (failure := run.find(call)) is not None:
        yield from _raise_again(run, (yield from run.whole(failure)))
    if any(each.child not in run.results for each in awaited):
        yield from _wait_for(run, call, awaited)
    results = []
    for each in awaited:
        result = yield from run.whole(run.results[each.child or ""])
        source = Previous(result.name, result.value, result.encrypted)
        results.append(decode_result(run.context.app.registry, source, in_job=True))
    return results


def _not_a_child(item: object) -> ConfigurationError:
    return ConfigurationError(
        f"A child is one call, made with job.bind(...), but this is a {type(item).__name__}. "
        "For a chain, run its steps in turn; for a batch, gather its members"
    )


def _entry_of(run: Run, handle: Handle[Any]) -> Entry:
    if handle.id not in run.children:
        raise ConfigurationError(f"Job {handle.id} is no child of this job. Start it with start()")
    return run.children[handle.id]


# Starting


def _start_all(run: Run, calls: list[Call[Any]]) -> Operation[list[Entry]]:
    known = [SavedCall(run.identity("child", call.job.name), _inputs(call)) for call in calls]
    yield from run.load()
    found = list(map(run.find, known))
    new = [position for position, entry in enumerate(found) if entry is None]
    if new:
        run.make_room(len(new), for_children=True, is_trial=True)
        try:
            yield from run.go_on(operation := object())
            for chunk in _in_chunks(run, [(calls[n], known[n]) for n in new]):
                yield from _store(run, chunk)
        finally:
            run.leave(operation)
    return [run.saved[each.identity] for each in known]


def _inputs(call: Call[Any]) -> str:
    signature = call.job.signature
    return digest(signature.canonical(signature.as_they_arrive(call.arguments)))[:20]


def _in_chunks(
    run: Run, calls: list[tuple[Call[Any], SavedCall]]
) -> Iterator[list[tuple[Entry, Record]]]:
    for some in chunked(calls):
        connection, submission = run.context.app.producer.prepare([call for call, _ in some], {})
        if connection.name != DEFAULT and connection.address != run.connection.address:
            raise ConfigurationError(
                f"A child stays on its parent's connection, {run.context.connection!r}, but this "
                f"one is routed to {connection.name!r}."
            )
        chunk, size = list[tuple[Entry, Record]](), 0
        for (call, saved), draft in zip(some, submission.plans, strict=True):
            assert isinstance(draft, Record)
            _inherit(draft, call, run.record)
            entry = replace(run.new_entry("child", draft.name, saved), child=draft.id)
            chunk.append((entry, draft))
            if (size := size + len(draft.args)) > CHUNK_BYTES // 2:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


def _inherit(draft: Record, call: Call[Any], parent: Record) -> None:
    job = call.job
    has_queue = "queue" in job.options or job.app.registry.route_for(job.name).queue
    priority = None if "priority" in job.options else parent.priority
    weight = parent.fair.weight if parent.fair and parent.fair.weight != 1 else None
    inherit(draft, Inherited(None if has_queue else parent.queue, priority, parent.tags, weight))
    if parent.encrypted and not draft.encrypted:
        draft.encrypted, draft.args = True, seal(bytes(draft.args))
        draft.context = NULL if draft.context is NULL else seal(bytes(draft.context))
        draft.limits = tuple(replace(limit, label="") for limit in draft.limits)


def _store(run: Run, chunk: list[tuple[Entry, Record]]) -> Operation[None]:
    started, drafts = [entry for entry, _ in chunk], [draft for _, draft in chunk]
    rule = partial(children.start, started=started, drafts=drafts)
    size = sum(len(draft.args) for draft in drafts)
    with run.context.app.producer.wrapped(Submission([*drafts])):
        yield from run.write(rule, [entry.number for entry in started], size)
    for entry in started:
        run.remember(entry)


# Waiting


def _wait_for(run: Run, call: SavedCall, awaited: list[Entry]) -> Operation[None]:
    """Return once every result is in `run.results`."""
    try:
        yield from run.go_on(call)
        missing = [each for each in awaited if each.child not in run.results]
        # A first run can skip this read: if a child has ended, the job is woken as it suspends.
        if run.record.journal is not None:
            ended = yield Read(run.claim, partial(_look_at, run, missing))
            if again := [job.id for job in ended.values() if job and _is_to_run_again(run, job)]:
                for ids in chunked(again):
                    yield from run.write(partial(_revive, ids=ids), [])
                # One whose unique key another job has taken meanwhile stays ended.
                ended = yield Read(run.claim, partial(_look_at, run, missing))
            for entry in (each for each in missing if each.child in ended):
                error = yield Read(run.claim, partial(_failure, run, entry))
                failed = replace(run.new_entry("gather", entry.name, call), child=entry.child)
                run.note_failure(failed, error)
                raise error
            missing = [each for each in missing if each.child not in run.results]
        if missing:
            wait = Wait(children=(_awaited(missing, awaited),))
            yield from run.suspend(call, wait)
    finally:
        run.leave(call)


def _revive(unit: UnitOfWork, job: Record, ids: list[str]) -> list[Entry]:
    children.revive(unit, ids)
    return []


def _look_at(run: Run, missing: list[Entry]) -> dict[str, Record | None]:
    """Take in the results that have come, and return the children that have ended without one."""
    ended: dict[str, Record | None] = {}
    for ids in chunked(each.child or "" for each in missing):
        # The jobs are read first, as a result outlasts the child that gave it.
        jobs = {job.id: job for job in run.connection.read(lambda store: store.jobs(ids))}  # noqa: B023
        over = [i for i in ids if i not in jobs or jobs[i].finished is not None]
        keys = [entries.result_key(run.claim.journal, child) for child in over]
        for cell in run.connection.read(lambda store: store.cells(keys)) if keys else ():  # noqa: B023
            run.remember(cell_value(cell, Entry))
        ended |= {child: jobs.get(child) for child in over if child not in run.results}
    return ended


def _is_to_run_again(run: Run, child: Record) -> bool:
    """A retry of the parent by hand also retries the children that it was waiting for."""
    retried = run.record.journal.retried if run.record.journal else 0.0
    is_earlier = (child.finished or 0.0) <= retried and child.state in BROKEN
    return is_earlier or (child.state is State.CANCELLED and child.error == children.PARENT_ENDED)


def _failure(run: Run, entry: Entry) -> JobFailed:
    info = lookup.find_job(run.connection, run.context.app.registry, entry.child or "")
    if info is None:
        return JobFailed(f"{entry.name} ({entry.child}) was deleted before it gave a result")
    return failure_of(info)


def _raise_again(run: Run, failure: Entry) -> Operation[None]:
    registry = run.context.app.registry
    info = yield Read(
        run.claim, partial(lookup.find_job, run.connection, registry, failure.child or "")
    )
    try:
        run.raise_again(failure)
    except JobFailed as error:
        error.info = info
        raise


def _awaited(missing: list[Entry], awaited: list[Entry]) -> Awaited:
    runs: list[tuple[int, int]] = []
    for number in sorted(entry.number for entry in awaited):
        if runs and number <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], number
        else:
            runs.append((number, number))
    last = max(missing, key=lambda entry: entry.number)
    runs = [each for each in runs if each[0] <= last.number][-MOST_RUNS:]
    return Awaited(last.child or "", tuple(runs))
