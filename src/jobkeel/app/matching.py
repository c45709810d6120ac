"""Comparing what was enqueued with what a test expects, and showing both."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import json

from jobkeel.definitions.call import Call
from jobkeel.definitions.job import Job
from jobkeel.definitions.registry import Registry
from jobkeel.definitions.workflows import Composite
from jobkeel.errors import ConfigurationError
from jobkeel.handles.info import JobInfo
from jobkeel.handles.showing import HIDDEN
from jobkeel.model.codec import Unstorable
from jobkeel.model.encryption import unseal
from jobkeel.model.plans import Plan, Workflow
from jobkeel.model.records import Record

Expected = Job[..., Any] | Call[Any] | Composite[Any] | str
Where = Callable[[JobInfo], object] | Mapping[str, object]
MOST_SHOWN = 20


def workflows(plans: Iterable[Plan]) -> Iterator[Workflow]:
    for plan in plans:
        if isinstance(plan, Workflow):
            yield plan
            yield from workflows(plan.members)


def fits(expected: Expected, plan: Plan, registry: Registry) -> bool:
    """A job or a name fits any of its calls. A call fits the same arguments."""
    if isinstance(expected, Composite):
        return (
            isinstance(plan, Workflow)
            and plan.kind == expected.kind
            and has_members(plan, expected.members, registry)
        )
    if not isinstance(plan, Record):
        return False
    if isinstance(expected, Call):
        return plan.name == expected.job.name and _same_arguments(expected, JobInfo(plan, registry))
    return plan.name == (expected.name if isinstance(expected, Job) else expected)


def _same_arguments(call: Call[Any], info: JobInfo) -> bool:
    signature = call.job.signature
    # Models are equal by their stored keys, and sets and left-out defaults by their values.
    stored = json.decode(unseal(info.record.args, info.record.encrypted))
    if stored == json.decode(signature.encode(call.arguments, call.job.app.max_size)):
        return True
    return signature.with_defaults(info.args) == signature.with_defaults(call.arguments)


def has_members(workflow: Workflow, expected: Sequence[Any], registry: Registry) -> bool:
    """A chain's steps must come in the same order. A batch's members may come in any."""
    if len(expected) != len(workflow.members):
        return False
    if workflow.kind == "chain":
        return all(fits(*pair, registry) for pair in zip(expected, workflow.members, strict=True))
    remaining = list(workflow.members)
    for item in sorted(expected, key=lambda item: isinstance(item, Job | str)):
        found = next((n for n, plan in enumerate(remaining) if fits(item, plan, registry)), None)
        if found is None:
            return False
        del remaining[found]
    return True


def satisfies(info: JobInfo, where: Where | None, registry: Registry) -> bool:
    if not isinstance(where, Mapping):
        return where is None or bool(where(info))
    wanted, arguments = dict(where), info.args
    if job := registry.get(info.name):
        arguments = job.signature.with_defaults(arguments)
        for name in job.signature.models.keys() & wanted.keys():
            with suppress(Unstorable):  # it was given by its key
                wanted[name] = job.signature.models[name].to_references(wanted[name])
    return wanted.items() <= arguments.items()


def check_names(expected: Expected, names: Iterable[str], registry: Registry) -> None:
    """A misspelt name would fit nothing, and so let `assert_not_enqueued` pass."""
    job = registry.get(expected.job.name if isinstance(expected, Call) else show_expected(expected))
    if job is not None:
        job.signature.refuse_unknown(names)


def checked(expected: object) -> Expected:
    """A wrong kind of value would fit nothing, and so let `assert_not_enqueued` pass."""
    if not isinstance(expected, Job | Call | Composite | str):
        raise ConfigurationError(f"Expected a job, a call or a job's name, got {expected!r}")
    return expected


def show_expected(expected: Expected) -> str:
    return expected.name if isinstance(expected, Job) else str(expected)


def show(plan: Plan, registry: Registry) -> str:
    if isinstance(plan, Workflow):
        members = [show(member, registry) for member in plan.members[:MOST_SHOWN]]
        name = [f"name={plan.name!r}"] if plan.name else []
        return f"{plan.kind}({', '.join(members + _rest(len(plan.members)) + name)})"
    if plan.encrypted:
        return f"{plan.name}({HIDDEN})"
    arguments = JobInfo(plan, registry).args.items()
    return f"{plan.name}({', '.join(f'{name}={value!r:.200}' for name, value in arguments)})"


def listing(plans: Sequence[Plan], registry: Registry) -> str:
    lines = [
        show(plan, registry) + (f" on {plan.queue!r}" if isinstance(plan, Record) else "")
        for plan in plans[:MOST_SHOWN]
    ]
    if not lines:
        return "Nothing was enqueued."
    return "\n  ".join(["Enqueued:", *lines, *_rest(len(plans))])


def _rest(count: int) -> list[str]:
    return [f"and {count - MOST_SHOWN} more"] if count > MOST_SHOWN else []
