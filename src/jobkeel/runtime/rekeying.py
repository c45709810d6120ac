"""Making the keys of limits for jobs that were enqueued by code that lacked those limits."""

from contextlib import ExitStack
from functools import partial

from jobkeel.definitions import options
from jobkeel.definitions.registry import AnyJob
from jobkeel.engine.connection import Connection
from jobkeel.errors import InvalidArguments, StoreError
from jobkeel.model import parts
from jobkeel.model.encryption import unseal
from jobkeel.model.lanes import ReadyLane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Limit, Record
from jobkeel.model.signature import UnknownFields
from jobkeel.policy import rekeying, runs
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.runtime import execution
from jobkeel.runtime.context import Context, Host
from jobkeel.runtime.context_managers import enter
from jobkeel.runtime.failures import describe

PAGE = 200


def lacks_keys(job: AnyJob, lane: ReadyLane) -> bool:
    return not lane.sources.issuperset(job.limit_sources)


def rekey_front(app: Host, connection: Connection, job: AnyJob, lane: str) -> int:
    """Move the lane's first jobs to the lane of this code, and return how many there were.

    They are not claimed, so that two workers cannot put them out of order.
    """
    stored = connection.read(lambda store: store.lane(lane, PAGE))
    needs_arguments = any(limit.needs_arguments for limit in job.limits)
    loaded = connection.whole(stored, parts.inputs_of) if needs_arguments else stored
    fresh = app.registry.carried.without
    made = {each.id: fresh().run(make, app, connection, job, each) for each in loaded}
    connection.transact(partial(_apply, job=job, stored=stored, made=made), patience=0)
    return len(stored)


def _apply(
    unit: UnitOfWork,
    job: AnyJob,
    stored: list[Record],
    made: dict[str, tuple[Limit, ...] | Outcome],
) -> None:
    retry = options.retry_policy(job.options, options.Defaults())
    for record in (record for record in stored if record.id in made):
        if isinstance(limits := made[record.id], Outcome):
            runs.conclude(unit, record, limits, retry)
        else:
            rekeying.rekey(unit, record, limits, set(job.limit_sources))


def make(
    app: Host, connection: Connection, job: AnyJob, record: Record
) -> tuple[Limit, ...] | Outcome:
    """The job's limits or, if their keys cannot be made, the outcome to store for it.

    It must not run without its keys, as it could then exceed the limits.
    """
    try:
        if not any(limit.needs_arguments for limit in job.limits):
            return job.make_limits(None)
        return _from_arguments(Context(app, record, connection.name), job)
    except UnknownFields as unknown:
        return Outcome(Ending.RETURNED, unknown_fields=unknown.paths)
    except StoreError:
        raise
    except Exception as error:
        return Outcome(Ending.FAILED, error=describe(error, secret=record.encrypted))


def _from_arguments(context: Context, job: AnyJob) -> tuple[Limit, ...]:
    record, models = context.record, job.signature.models
    arguments = job.signature.decode(unseal(record.args, record.encrypted))
    keys = {name: arguments[name] for name in models if arguments.get(name) is not None}
    try:
        references = {name: models[name].from_keys(key) for name, key in keys.items()}
        return job.make_limits(arguments | references, record.context)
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
        return job.make_limits(arguments, record.context)
