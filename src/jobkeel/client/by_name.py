"""Calls and handles for a program that has only a job's name or id, and maybe not its code."""

import inspect
from time import monotonic
from typing import Any

from jobkeel.definitions.call import Call
from jobkeel.definitions.enqueueable import PlanBuilder
from jobkeel.definitions.identity import Definition
from jobkeel.definitions.job import Job, Owner
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, InvalidArguments, StoreUnavailable
from jobkeel.handles.handles import Handle
from jobkeel.model import checks
from jobkeel.model.encryption import has_keys, seal_inputs
from jobkeel.model.records import Record
from jobkeel.policy import declared

LOOK_AGAIN_AFTER = 10.0  # seconds; while the store is down, each read delays a transaction


class CallByName(Call[Any]):
    __slots__ = ()

    def plan(self, builder: PlanBuilder) -> Record:
        draft = super().plan(builder)
        draft.sources = declared.BY_NAME
        builder.by_name.append(draft)
        return draft


class Declared:
    """What the workers of one store say of their jobs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_encrypted: dict[str, bool] | None = None
        self._next_look = 0.0

    def seal(self, drafts: list[Record]) -> None:
        """Encrypt what workers' code encrypts and, if there is a key, what no worker has known."""
        is_encrypted = self._read()
        for draft in drafts:
            if not is_encrypted.get(draft.name, has_keys()):
                continue
            if not has_keys():
                raise ConfigurationError(
                    f"{draft.name} has encrypt=True, so this process needs JOBKEEL_KEYS to "
                    "enqueue it"
                )
            seal_inputs(draft)

    def _read(self) -> dict[str, bool]:
        """An outbox takes jobs while the store is down, so then the last answer stands."""
        connection = self._connection
        if monotonic() >= self._next_look:
            try:
                self._is_encrypted = connection.read(
                    lambda _: declared.read(connection.unit_of_work())
                )
            except StoreUnavailable:
                if self._is_encrypted is None and not has_keys():
                    raise  # it could store a secret as plain text
                self._next_look = monotonic() + LOOK_AGAIN_AFTER
        return self._is_encrypted or {}


def call(app: Owner, name: str, arguments: dict[str, Any]) -> Call[Any]:
    job = app.registry.get(checks.name(name, "A job's name"))
    if job is not None:
        return job.bind(**arguments)
    job = _stand_in(app, name, tuple(arguments))
    try:
        return CallByName(job, job.signature.bind((), arguments))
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
