"""The URL by which jobkeel's own connections reach an engine's PostgreSQL or MySQL database."""

import inspect
import ssl
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine

from jobkeel.errors import ConfigurationError
from jobkeel.stores.sql.addresses import CannotFollow, authorities_of, mysql_url, postgres_url
from jobkeel.stores.sql.postgres_url import with_setting

# Of the arguments of asyncpg and pg8000, those that libpq has too, under its names
_FOR_LIBPQ = {
    **{name: name for name in ("user", "password", "host", "port", "passfile", "service")},
    **{name: name for name in ("target_session_attrs", "krbsrvname", "gsslib")},
    "database": "dbname",
}
_DECIDE_THE_TABLES = ("search_path", "role")  # of the server's settings


def url_of(engine: Engine) -> str:
    try:
        arguments = _driver_arguments(engine)
        if engine.name != "postgresql":
            return mysql_url(arguments, is_mysqlclient=engine.driver == "mysqldb")
        return postgres_url(arguments if "psycopg" in engine.driver else _for_libpq(arguments))
    except CannotFollow as what:
        raise ConfigurationError(
            f"jobkeel's own connections cannot follow {what} in this engine. Give the same "
            "database, with its TLS options, as install(app, sessionmaker, url=...)"
        ) from None


def _driver_arguments(engine: Engine) -> dict[str, Any]:
    """The URL's parts and `connect_args`, after the engine's do_connect listeners."""
    # SQLAlchemy keeps them nowhere but in the function with which its pool connects.
    known: Any = {}
    creator: Any = engine.pool._creator
    if getattr(creator, "__module__", None) == "sqlalchemy.engine.create":
        known = inspect.getclosurevars(creator).nonlocals
    if "cparams" not in known:
        raise CannotFollow("the creator or the pool")
    positional = list(known.get("cargs_tup", known.get("cargs", ())))
    arguments = dict(known["cparams"])
    for listener in engine.dialect.dispatch.do_connect:
        try:
            connection = listener(engine.dialect, None, positional, arguments)
        except Exception as error:
            raise CannotFollow(f"a do_connect listener ({type(error).__name__})") from error
        if connection is not None:
            with suppress(Exception):
                connection.close()
            raise CannotFollow("a do_connect listener that connects by itself")
    if any(positional) or arguments.get("dsn") or arguments.get("conninfo"):
        raise CannotFollow("the dsn")
    if callable(arguments.get("password")):
        raise CannotFollow("a password that is a function")
    return arguments


def _for_libpq(arguments: dict[str, Any]) -> dict[str, Any]:
    given = {
        _FOR_LIBPQ[name]: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in arguments.items()
        if name in _FOR_LIBPQ
    }
    if socket := arguments.get("unix_sock"):
        given["host"], _, given["port"] = str(socket).rpartition("/.s.PGSQL.")
    settings = arguments.get("server_settings") or arguments.get("startup_params") or {}
    for name in _DECIDE_THE_TABLES:
        if name in settings:
            given["options"] = with_setting(given.get("options"), name, settings[name])
    if arguments.get("direct_tls"):
        given |= {"sslnegotiation": "direct", "sslmode": "require"}
    # These drivers refuse libpq's own TLS options, but whoever wrote one has asked for TLS.
    given |= {k: v for k, v in arguments.items() if k in ("sslmode", "sslrootcert")}
    return given | _tls(arguments.get("ssl", arguments.get("ssl_context")))


def _tls(wanted: object) -> dict[str, Any]:
    if wanted is None:
        return {}
    if wanted is True:  # the drivers then make Python's default context
        system_file = ssl.get_default_verify_paths().cafile
        return {"sslmode": "verify-full", "sslrootcert": system_file or "system"}
    if not isinstance(wanted, ssl.SSLContext):
        return {"sslmode": getattr(wanted, "name", wanted)}  # False, a name, or asyncpg's enum
    if (authorities := authorities_of(wanted)) is None:
        return {"sslmode": "require"}
    mode = "verify-full" if wanted.check_hostname else "verify-ca"
    return {"sslmode": mode, "sslrootcert": authorities}
