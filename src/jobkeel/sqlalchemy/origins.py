"""Which database a model came from, as its key means nothing in another."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import InstanceState, Session

from jobkeel.model.codec import Unstorable
from jobkeel.sqlalchemy.tracking import listen_once

_ORIGIN = "jobkeel_origin"
_PORTS = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306}


@lru_cache
def _database(url: URL) -> str:
    """The same text whatever the driver and the account."""
    backend, name = url.get_backend_name(), url.database or ""
    if backend == "sqlite":
        file = name.removeprefix("file:")
        return ":memory:" if file in ("", ":memory:") else str(Path(file).resolve())
    host = url.host or url.query.get("host") or url.query.get("unix_socket") or "localhost"
    return f"{host}:{url.port or _PORTS.get(backend, '')}/{name}"


def remember_origins(session_class: Any) -> None:
    """For models that outlive their session."""
    listen_once(session_class, "persistent_to_detached", _remember, raw=True)


def _remember(session: Session, state: InstanceState[Any]) -> None:
    if session.bind is not None:
        state.info[_ORIGIN] = _database(session.get_bind(state.mapper).engine.url)


def refuse_stranger(state: InstanceState[Any], loader: Session) -> None:
    """Raise unless `loader` reaches the model's database."""
    session = state.session
    if session is not None and type(session) is type(loader) and session.bind is loader.bind:
        return
    with suppress(UnboundExecutionError):
        if session is None:
            origin = state.info.get(_ORIGIN)
        else:
            origin = _database(session.get_bind(state.mapper).engine.url)
        if origin and origin != (source := _database(loader.get_bind(state.mapper).engine.url)):
            raise Unstorable(
                f"is a {state.class_.__name__} from the database {origin}, but the job would "
                f"load it from {source}. Pass its key, and load it in the job"
            )
