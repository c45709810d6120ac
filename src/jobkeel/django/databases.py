"""Django's databases as URLs."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.db import connections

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
_MYSQL_TLS = {"ca": "ssl_ca", "cert": "ssl_cert", "key": "ssl_key"}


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
        tls = options.get("ssl") or {}
        query = {name: tls[key] for key, name in _MYSQL_TLS.items() if key in tls}
        query |= {k: options[k] for k in ("unix_socket", "read_default_file") if k in options}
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
