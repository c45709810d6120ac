"""Making the keys for jobs that were enqueued by code that lacked their limits, or all of them."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.definitions import options
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.connection import Connection
from jobkeel.errors import InvalidArguments, StoreError
from jobkeel.model import parts
from jobkeel.model.encryption import seal_inputs, unseal
from jobkeel.model.lanes import ReadyLane, parse_ready_lane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.model.signature import Arguments, UnknownFields
from jobkeel.policy import rekeying, runs
from jobkeel.policy.declared import BY_NAME
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.runtime import execution
from jobkeel.runtime.context import Context, Host
from jobkeel.runtime.context_managers import enter
from jobkeel.runtime.failures import describe

T = TypeVar("T")
Change = Callable[[UnitOfWork, Record], None]
PAGE = 200


def lacks_keys(job: AnyJob, lane: ReadyLane) -> bool:
    return _is_incomplete(job, lane) or not lane.sources.issuperset(job.limit_sources)


def _is_incomplete(job: AnyJob, lane: ReadyLane) -> bool:
    return BY_NAME in lane.sources and (job.is_unique or job.encrypted)


def rekey_front(app: Host, connection: Connection, job: AnyJob, lane: str) -> int:
    """Move the lane's first jobs toward the lane of this code, and return how many there were.

    They are not claimed, so that two workers cannot put them out of order.
    """
    stored = connection.read(lambda store: store.lane(lane, PAGE))
    is_incomplete = _is_incomplete(job, parse_ready_lane(lane))
    needs_arguments = is_incomplete or any(limit.needs_arguments for limit in job.limits)
    loaded = connection.whole(stored, parts.inputs_of) if needs_arguments else stored
    fresh, prepare = app.registry.carried.without, _completion if is_incomplete else _new_limits
    made = {each.id: fresh().run(prepare, app, connection, job, each) for each in loaded}
    connection.transact(partial(_apply, job=job, stored=stored, made=made), patience=0)
    return len(stored)


def _apply(
    unit: UnitOfWork, job: AnyJob, stored: list[Record], made: dict[str, Change | Outcome]
) -> None:
    retry = options.retry_policy(job.options, options.Defaults())
    for record in (record for record in stored if record.id in made):
        if isinstance(change := made[record.id], Outcome):
            runs.conclude(unit, record, change, retry)
        else:
            change(unit, record)


def _new_limits(app: Host, connection: Connection, job: AnyJob, record: Record) -> Change | Outcome:
    if isinstance(limits := make(app, connection, job, record), Outcome):
        return limits
    return partial(rekeying.rekey, limits=limits, sources=set(job.limit_sources))


def _completion(app: Host, connection: Connection, job: AnyJob, record: Record) -> Change | Outcome:
    def prepare() -> Change:
        # Encryption has a pass of its own, so that it holds even if the key cannot be made.
        if job.encrypted and not record.encrypted:
            seal_inputs(sealed := replace(record))
            return partial(rekeying.seal, sealed=sealed)
        key = None
        if job.is_unique:
            key = _from_arguments(Context(app, record, connection.name), job, job.make_unique_key)
        return partial(rekeying.complete, key=key)

    return _or_outcome(prepare, record)


def make(
    app: Host, connection: Connection, job: AnyJob, record: Record
) -> tuple[Limit, ...] | Outcome:
    """The job's limits or, if their keys cannot be made, the outcome to store for it.

    It must not run without its keys, as it could then exceed the limits.
    """
    if not any(limit.needs_arguments for limit in job.limits):
        return _or_outcome(partial(job.make_limits, None), record)
    context = Context(app, record, connection.name)
    return _or_outcome(partial(_from_arguments, context, job, job.make_limits), record)


def _or_outcome(attempt: Callable[[], T], record: Record) -> T | Outcome:
    try:
        return attempt()
    except UnknownFields as unknown:
        return Outcome(Ending.RETURNED, unknown_fields=unknown.paths)
    except StoreError:
        raise
    except Exception as error:
        return Outcome(Ending.FAILED, error=describe(error, secret=record.encrypted))


def _from_arguments(context: Context, job: AnyJob, derive: Callable[[Arguments, Raw], T]) -> T:
    record, models = context.record, job.signature.models
    arguments = job.signature.decode(unseal(record.args, record.encrypted))
    keys = {name: arguments[name] for name in models if arguments.get(name) is not None}
    try:
        references = {name: models[name].from_keys(key) for name, key in keys.items()}
        return derive(arguments | references, record.context)
    except InvalidArguments:
        if not keys:
            raise
    # A key uses a model's attribute. The app's middleware gives the session to load it in.
    execution.enter_context(context)
    context.app.registry.carried.enter(record.context)
    with ExitStack() as stack:
        for middleware in context.app.middleware:
            enter(stack, middleware(context))
        for name, key in keys.items():
            model = models[name]
            found = model.orm.load(model.model, model.keys(key))
            arguments[name] = model.with_instances(key, found)
        return derive(arguments, record.context)
