"""Django's databases as URLs."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.db import connections

from jobkeel.errors import ConfigurationError

DIALECTS = {"postgresql": "postgres", "mysql": "mysql", "sqlite": "sqlite"}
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


def url_of(alias: str) -> str | None:
    """None for a database that is in memory, or of a kind that jobkeel does not know."""
    connection = connections[alias]
    config: dict[str, Any] = connection.settings_dict
    if connection.vendor == "sqlite":
        name = str(config["NAME"]).removeprefix("file:").partition("?")[0]
        return None if connection.is_in_memory_db() else f"sqlite:///{Path(name).absolute()}"
    if connection.vendor not in DIALECTS:
        return None
    options, host = config["OPTIONS"], config["HOST"]
    if connection.vendor == "postgresql":
        query = {name: value for name, value in options.items() if name not in _NOT_FOR_LIBPQ}
        if role := options.get("assume_role"):
            query["options"] = f"{query.get('options', '')} -c role={role}".strip()
    else:
        query = _mysql_query(alias, options)
        if host.startswith("/"):
            query["unix_socket"], host = host, ""
        host = host or "localhost"
    user, password, name = (
        quote(str(config[part] or ""), safe="") for part in ("USER", "PASSWORD", "NAME")
    )
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    host = f"[{host}]" if ":" in host else quote(host, safe=",")
    port = f":{config['PORT']}" if config["PORT"] else ""
    suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return f"{connection.vendor}://{login}{host}{port}/{name}{suffix}"


def _mysql_query(alias: str, options: dict[str, Any]) -> dict[str, Any]:
    """mysqlclient's and PyMySQL's options as a URL's, never with less TLS than they ask for."""

    def refusal(what: str) -> ConfigurationError:
        return ConfigurationError(
            f"jobkeel's own connections cannot follow {what} in DATABASES[{alias!r}]['OPTIONS']. "
            'Give the database as a URL in JOBKEEL["URL"]'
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
        if name.startswith(("ssl", "read_default")):
            raise refusal(name)
    query = {name: given[name] for name in given if name in _MYSQL_OPTIONS} | _MYSQL_MODES[mode]
    return {"ssl_required": True, **query} if tls or mode == "REQUIRED" else query
