"""A bulk call: the list that its function takes, and an outcome for each of its jobs."""

from typing import Any

from jobkeel.definitions.registry import AnyJob
from jobkeel.errors import InvalidResult
from jobkeel.model.encryption import unseal
from jobkeel.model.plans import Outcome
from jobkeel.runtime.context import Context
from jobkeel.runtime.outcomes import from_exception, success
from jobkeel.runtime.steps.run import inside_step


def arguments(job: AnyJob, context: Context) -> dict[str, Any]:
    # Steps cannot be saved here, as a retry may put these jobs in different calls.
    inside_step.set(True)
    [name], records = job.signature.parameters, (context.record, *context.others)
    return {name: [job.signature.decode(unseal(r.args, r.encrypted))[name] for r in records]}


def outcome(job: AnyJob, context: Context, values: object) -> Outcome:
    """The outcome of the call's first job, with those of the other jobs in its `others`.

    An exception among the returned values fails only the job at that position.
    """
    records = (context.record, *context.others)
    values = [None] * len(records) if values is None else values
    if not isinstance(values, list | tuple) or len(values) != len(records):
        got = len(values) if isinstance(values, list | tuple) else type(values).__name__
        raise InvalidResult(f"{job.name}: expected a list of {len(records)} result(s), got {got}")
    outcomes = []
    for record, value in zip(records, values, strict=True):
        own = Context(context.app, record, context.connection)
        own.arguments, own.on_error = context.arguments, context.on_error
        outcomes.append(_of_item(job, own, value))
    outcomes[0].others = tuple(outcomes[1:])
    return outcomes[0]


def _of_item(job: AnyJob, context: Context, value: object) -> Outcome:
    if isinstance(value, Exception):
        return from_exception(job, context, value, final=False)
    try:
        return success(job, context, value)
    except InvalidResult as error:
        return from_exception(job, context, error, final=True)
