"""Django's models as arguments, and its connections around a job."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import msgspec
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, reset_queries, router
from django.db.models import Model

from jobkeel.model.codec import Unstorable
from jobkeel.runtime.context import Context
from jobkeel.runtime.context_managers import Manager
from jobkeel.stores.sql.database import chunks


class DjangoOrm:
    def owns(self, model: type) -> bool:
        return issubclass(model, Model)

    def key_names(self, model: Any) -> Sequence[str]:
        return [*(field.attname for field in model._meta.pk_fields), "pk"]

    def key_of(self, instance: Any, *, is_async: bool) -> object:
        name, state = instance._meta.object_name, instance._state
        if instance.pk is None or state.adding:
            raise Unstorable(f"is a {name} that is not saved. Save it first")
        if not router.routers and state.db not in (None, DEFAULT_DB_ALIAS):
            raise Unstorable(
                f"is a {name} from the database {state.db!r}, but the job would load it from "
                "'default'. Add a database router, or pass its key"
            )
        key = msgspec.to_builtins(instance.pk, enc_hook=str)
        return list(key) if isinstance(key, tuple) else key

    def load(self, model: Any, keys: Sequence[Any]) -> list[Any]:
        wanted = [_typed(model, key) for key in keys]
        # Not from a replica, which may not have the row yet.
        rows = model._base_manager.using(router.db_for_write(model))
        found = {row.pk: row for part in chunks(wanted, 400) for row in rows.filter(pk__in=part)}
        return [found.get(key) for key in wanted]

    async def aload(self, model: type, keys: Sequence[Any]) -> list[Any]:
        return await sync_to_async(self.load)(model, keys)


def _typed(model: Any, key: Any) -> object:
    fields = model._meta.pk_fields
    if len(fields) == 1:
        return fields[0].to_python(key)
    return tuple(field.to_python(part) for field, part in zip(fields, key, strict=True))


def around_job(context: Context) -> Manager[None]:
    if context.is_inline:
        return nullcontext()
    for alias in _pooled_aliases():
        pool = connections[alias].pool
        pool._check = partial(_check_pooled, pool)  # Django may have made the pool already
    return _own_thread() if context.app.registry[context.name].is_async else _fresh_connections()


@cache
def _pooled_aliases() -> list[str]:
    pooled = [each for each in connections if connections.settings[each]["OPTIONS"].get("pool")]
    return [alias for alias in pooled if connections[alias].vendor == "postgresql"]


def _check_pooled(pool: Any, connection: Any) -> None:
    """What ended one connection has most likely ended the rest, so they are replaced together.

    The pool would find them one at a time, with a pause that doubles after each.
    """
    try:
        pool.check_connection(connection)
    except Exception:
        pool.check()
        raise


@contextmanager
def _fresh_connections() -> Iterator[None]:
    close_old_connections()
    for connection in connections.all(initialized_only=True):
        # A worker can be idle for longer than a server keeps a connection.
        if connection.connection is not None and not connection.is_usable():
            connection.close()
    try:
        yield
    finally:
        reset_queries()
        close_old_connections()


@asynccontextmanager
async def _own_thread() -> AsyncIterator[None]:
    """As under ASGI, each job's sync code has its own thread, and so its own connections."""
    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()
