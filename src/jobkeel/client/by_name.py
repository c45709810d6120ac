"""Calls and handles for a program that has only a job's name or id, and maybe not its code."""

import inspect
from typing import Any

from jobkeel.definitions.call import Call
from jobkeel.definitions.identity import Definition
from jobkeel.definitions.job import Job, Owner
from jobkeel.engine.connection import Connection
from jobkeel.errors import InvalidArguments
from jobkeel.handles.handles import Handle
from jobkeel.model import checks
from jobkeel.model.records import Record


def call(app: Owner, name: str, arguments: dict[str, Any]) -> Call[Any]:
    job = app.registry.get(checks.name(name, "A job's name"))
    if job is not None:
        return job.bind(**arguments)
    job = _stand_in(app, name, tuple(arguments))
    try:
        return job.bind(**arguments)
    finally:
        app.registry.with_template.discard(job)  # or the registry would keep every stand-in


def handle(app: Owner, connection: Connection, record: Record) -> Handle[Any]:
    job = app.registry.get(record.name) or _stand_in(app, record.name, (), record.encrypted)
    return Handle(app.registry, job, connection, record.id, False)


def _stand_in(
    app: Owner, name: str, parameters: tuple[str, ...], encrypted: bool = False
) -> Job[..., Any]:
    """A job that takes and returns plain JSON. It is not registered, so no worker runs it."""

    def elsewhere(**arguments: Any) -> Any:
        raise NotImplementedError(f"The code of {name} is in another program")

    try:
        keywords = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    except ValueError as error:
        raise InvalidArguments(f"{name}: {error}") from None
    vars(elsewhere)["__signature__"] = inspect.Signature(keywords)
    return Job(app, elsewhere, {"name": name, "encrypt": encrypted}, Definition(elsewhere))
