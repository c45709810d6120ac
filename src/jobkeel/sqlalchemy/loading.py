"""From stored keys to models."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import inspect, select, tuple_
from sqlalchemy.orm import Session

from jobkeel.stores.sql.database import chunks


def load_models(session: Session, model: Any, keys: Sequence[Any]) -> list[Any]:
    columns = model.__mapper__.primary_key
    wanted = [tuple(map(_typed, key if len(columns) > 1 else [key], columns)) for key in keys]
    found: dict[Any, Any] = {}
    was_idle = not session.in_transaction()
    for chunk in chunks(wanted, 500):
        if len(columns) > 1:
            among = tuple_(*columns).in_(chunk)
        else:
            among = columns[0].in_([key[0] for key in chunk])
        for instance in session.scalars(select(model).where(among)).unique():
            found[_plain(inspect(instance).identity)] = instance
    if was_idle:  # so that the job holds no connection, and can begin a transaction of its own
        expires, session.expire_on_commit = session.expire_on_commit, False
        session.commit()
        session.expire_on_commit = expires
    return [found.get(_plain(key)) for key in wanted]


def _plain(key: tuple[Any, ...]) -> bytes:
    return msgspec.json.encode(key)


def _typed(value: object, column: Any) -> object:
    try:
        return msgspec.convert(value, column.type.python_type, strict=False)
    except (NotImplementedError, msgspec.ValidationError):
        return value
