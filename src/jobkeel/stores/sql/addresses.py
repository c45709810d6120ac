"""From a driver's arguments to a URL of the same database, never with less TLS than they ask for.

It imports no driver: Django and SQLAlchemy may use another one than jobkeel does.
"""

import os
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from jobkeel import system
from jobkeel.model.ids import digest
from jobkeel.stores.sql.mysql_url import FILES, SSL_MODES, SWITCHES

_LOGIN = ("user", "password")
ADDRESS = (*_LOGIN, "host", "port")
# The arguments that psycopg or psycopg2 itself reads. libpq takes all the others.
_NOT_FOR_LIBPQ = {
    *("async_", "autocommit", "connection_factory", "context", "cursor_factory"),
    *("prepare_threshold", "row_factory"),
}
_MYSQL_TLS = {
    "ca": "ssl_ca",
    "cert": "ssl_cert",
    "key": "ssl_key",
    "check_hostname": "ssl_verify_identity",
}
_MYSQL_OPTIONS = {*FILES, *SWITCHES, "unix_socket"}


class CannotFollow(Exception):
    """No URL can say this. Its text names the argument, and never holds the value."""


def postgres_url(arguments: Mapping[str, Any]) -> str:
    query = {
        name: value
        for name, value in arguments.items()
        if name not in _NOT_FOR_LIBPQ and value is not None
    }
    # Before the path, a port would belong only to the last of several hosts.
    is_list = "," in f"{query.get('host')}{query.get('port')}"
    parts = {name: query.pop(name, None) for name in (_LOGIN if is_list else ADDRESS)}
    return _url("postgresql", parts, query.pop("dbname", None), query)


def mysql_url(arguments: Mapping[str, Any], *, is_mysqlclient: bool) -> str:
    given = dict(arguments)
    # The two drivers settle a conflict between options in opposite ways.
    for old, new in (("db", "database"), ("passwd", "password")):
        if old in given and (is_mysqlclient or not given.get(new)):
            given[new] = given[old]
    given["host"] = given.get("host") or "localhost"
    if is_mysqlclient and given["host"] != "localhost":
        given.pop("unix_socket", None)
    return _url("mysql", given, given.get("database"), _mysql_query(given))


def _mysql_query(arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    tls = given.pop("ssl", None) or {}
    mode = str(given.pop("ssl_mode", "REQUIRED" if tls is True else "PREFERRED")).upper()
    if mode not in SSL_MODES:
        raise CannotFollow(f"the ssl_mode {mode!r}")
    if mode == "DISABLED" or str(given.get("ssl_disabled")).lower() in ("true", "1"):
        tls, mode = {}, "DISABLED"  # the driver then ignores the other TLS options too
        given = {name: value for name, value in given.items() if not name.startswith("ssl")}
    if isinstance(tls, ssl.SSLContext):
        given = {"ssl_ca": authorities_of(tls), "ssl_verify_identity": tls.check_hostname} | given
    elif not isinstance(tls, dict | bool):
        raise CannotFollow(f"an ssl of type {type(tls).__name__}")
    for key, value in tls.items() if isinstance(tls, dict) else ():
        if value is not None:
            given.setdefault(_MYSQL_TLS.get(key, f"ssl[{key!r}]"), value)
    for name in sorted(given.keys() - _MYSQL_OPTIONS):
        if name.startswith(("ssl", "tls", "read_default", "option_files", "default_file")):
            raise CannotFollow(name)
    query = {k: v for k, v in given.items() if k in _MYSQL_OPTIONS and v is not None}
    # A mode adds to what the other options verify, and takes nothing from it.
    for name, is_on in SSL_MODES[mode].items():
        query[name] = is_on or query.get(name, False)
    return {"ssl_required": True, **query} if tls else query


def authorities_of(context: ssl.SSLContext) -> str | None:
    """A file of the authorities that the context trusts. None if it verifies nothing."""
    if context.verify_mode == ssl.CERT_NONE:
        return None
    listed = context.get_ca_certs(binary_form=True)
    if not listed:
        raise CannotFollow("an SSLContext that lists no authorities")
    text = "".join(map(ssl.DER_cert_to_PEM_cert, listed))
    file = system.own_temporary_folder() / f"authorities-{digest(text)}.pem"
    if not file.exists():
        draft = file.with_suffix(f".{os.urandom(8).hex()}")
        draft.write_text(text)
        draft.replace(file)
    return str(file)


def _url(scheme: str, parts: Mapping[str, Any], database: object, query: dict[str, Any]) -> str:
    user, password = (_escaped(parts.get(name)) for name in _LOGIN)
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    host = str(parts.get("host") or "")
    host = f"[{host}]" if ":" in host and "/" not in host else _escaped(host)
    port = f":{parts['port']}" if parts.get("port") else ""
    suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return f"{scheme}://{login}{host}{port}/{_escaped(database)}{suffix}"


def _escaped(value: object) -> str:
    return quote(value if isinstance(value, bytes) else str(value or ""), safe="")
