"""Django's databases as URLs."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.db import connections

from jobkeel.errors import ConfigurationError

DIALECTS = {"postgresql": "postgres", "mysql": "mysql", "sqlite": "sqlite"}
_LOGIN = ("user", "password")
_ADDRESS = (*_LOGIN, "host", "port")
# The options that Django or psycopg itself reads. libpq takes all the others.
_NOT_FOR_LIBPQ = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}
_MYSQL_TLS = {
    "ca": "ssl_ca",
    "cert": "ssl_cert",
    "key": "ssl_key",
    "check_hostname": "ssl_verify_identity",
}
_MYSQL_OPTIONS = {*_MYSQL_TLS.values(), "ssl_verify_cert", "ssl_disabled", "unix_socket"}
_MYSQL_MODES = {
    "DISABLED": {"ssl_disabled": True},
    "PREFERRED": {},
    "REQUIRED": {"ssl_verify_cert": False, "ssl_verify_identity": False},
    "VERIFY_CA": {"ssl_verify_cert": True, "ssl_verify_identity": False},
    "VERIFY_IDENTITY": {"ssl_verify_cert": True, "ssl_verify_identity": True},
}


def url_of(alias: str, folder: Path | None = None) -> str | None:
    """None for a database that is in memory, or of a kind that jobkeel does not know."""
    connection = connections[alias]
    config: dict[str, Any] = connection.settings_dict
    if connection.vendor == "sqlite":
        name = str(config["NAME"]).removeprefix("file:").partition("?")[0]
        return (
            None if connection.is_in_memory_db() else f"sqlite:///{(folder or Path.cwd()) / name}"
        )
    if connection.vendor not in DIALECTS:
        return None
    if connection.vendor == "postgresql":
        return _postgres_url(config)
    return _mysql_url(alias, config, is_mysqlclient=connection.Database.__name__ == "MySQLdb")


def _postgres_url(config: dict[str, Any]) -> str:
    options = config["OPTIONS"]
    # Django's order: OPTIONS win over NAME, and lose to the other settings.
    merged = {"dbname": config["NAME"] or None} | options | _address(config)
    query = {
        name: value
        for name, value in merged.items()
        if name not in _NOT_FOR_LIBPQ and value is not None
    }
    if role := options.get("assume_role"):
        query["options"] = f"{query.get('options', '')} -c role={role}".strip()
    # Before the path, a port would belong only to the last of several hosts.
    is_list = "," in f"{query.get('host')}{query.get('port')}"
    parts = {name: query.pop(name, None) for name in (_LOGIN if is_list else _ADDRESS)}
    return _url("postgresql", parts, query.pop("dbname", None), query)


def _mysql_url(alias: str, config: dict[str, Any], *, is_mysqlclient: bool) -> str:
    given = _address(config) | {"database": config["NAME"]}
    if config["HOST"].startswith("/"):
        given["unix_socket"] = given.pop("host")
    given |= config["OPTIONS"]
    # The two drivers settle a conflict between options in opposite ways.
    for old, new in (("db", "database"), ("passwd", "password")):
        if old in given and (is_mysqlclient or not given.get(new)):
            given[new] = given[old]
    given["host"] = given.get("host") or "localhost"
    if is_mysqlclient and given["host"] != "localhost":
        given.pop("unix_socket", None)
    return _url("mysql", given, given["database"], _mysql_query(alias, given))


def _address(config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name.upper()] for name in _ADDRESS if config[name.upper()]}


def _url(scheme: str, parts: dict[str, Any], database: object, query: dict[str, Any]) -> str:
    user, password = (_escaped(parts.get(name)) for name in _LOGIN)
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    host = str(parts.get("host") or "")
    host = f"[{host}]" if ":" in host and "/" not in host else _escaped(host)
    port = f":{parts['port']}" if parts.get("port") else ""
    suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return f"{scheme}://{login}{host}{port}/{_escaped(database)}{suffix}"


def _escaped(value: object) -> str:
    return quote(value if isinstance(value, bytes) else str(value or ""), safe="")


def _mysql_query(alias: str, options: dict[str, Any]) -> dict[str, Any]:
    """mysqlclient's and PyMySQL's options as a URL's, never with less TLS than they ask for."""

    def refusal(what: str) -> ConfigurationError:
        return ConfigurationError(
            f"jobkeel's own connections cannot follow {what} in DATABASES[{alias!r}]['OPTIONS']. "
            'Give the same database in JOBKEEL["URL"], as mysql://user:password@host/database, '
            'or in JOBKEEL["OUTBOX"] if the store is elsewhere'
        )

    given = {name: value for name, value in options.items() if value is not None}
    tls = given.pop("ssl", None) or {}
    mode = str(given.pop("ssl_mode", "REQUIRED" if tls is True else "PREFERRED")).upper()
    if mode not in _MYSQL_MODES:
        raise refusal(f"the ssl_mode {mode!r}")
    if not isinstance(tls, dict | bool):
        raise refusal(f"an ssl of type {type(tls).__name__}")
    for key, value in tls.items() if isinstance(tls, dict) else ():
        if value is not None:
            given.setdefault(_MYSQL_TLS.get(key, f"ssl[{key!r}]"), value)
    for name in sorted(given.keys() - _MYSQL_OPTIONS):
        if name.startswith(("ssl", "read_default", "option_files")):
            raise refusal(name)
    query = {name: given[name] for name in given if name in _MYSQL_OPTIONS} | _MYSQL_MODES[mode]
    return {"ssl_required": True, **query} if tls or mode == "REQUIRED" else query
