"""A PostgreSQL URL as hosts and other libraries write it, in libpq's terms."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from jobkeel.stores.url_errors import invalid, switch

# From the least to the most that they demand
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_MODES = {
    **dict.fromkeys(("true", "1", "no-verify", "accept-invalid-certs"), "require"),
    **dict.fromkeys(("false", "0"), "disable"),
    "strict": "verify-full",
}
# They tune the pool or the statement cache of another program that shares the URL.
_NOT_OURS = {
    *("charset", "connection_limit", "encoding", "pool", "pool_timeout", "prepare_threshold"),
    *("prepared_statement_cache_size", "reconnect", "socket_timeout", "statement_cache_size"),
    *("supa", "workaround"),
}
_BEFORE_QUERY = re.compile(r"((?:[^/@]*@)?[^?]*)\??(.*)", re.DOTALL)  # a password may hold "?"
_HOST_AND_PORT = re.compile(r"([^:/]*|\[.*\]):(\d+)")


class Address(NamedTuple):
    parameters: dict[str, Any]  # libpq's
    is_pooled: bool | None  # None if the URL does not say


def read_url(url: str, parse: Callable[[str], dict[str, Any]]) -> Address:
    """`parse` is the driver's, and raises ValueError."""
    scheme, _, rest = url.partition("://")
    start, query = _BEFORE_QUERY.findall(rest)[0]
    kept, modes, hosts = [], [], []
    is_pooled = schema = None
    for option in filter(None, query.split("&")):
        name, _, escaped = option.partition("=")
        value = unquote(escaped)
        if name in ("ssl", "sslmode", "sslaccept"):
            modes.append(_ssl_mode(url, name, value))
        elif name == "pgbouncer":
            is_pooled = switch(url, name, value)
        elif name in ("schema", "currentSchema"):
            schema = value
        elif name == "host":
            hosts.append(value)
        elif name == "options" and "+" in scheme:  # SQLAlchemy writes a space as "+"
            kept.append(option.replace("+", "%20"))
        elif name not in _NOT_OURS:
            kept.append(option)
    try:
        parameters = parse(f"postgresql://{start}{'?' if kept else ''}{'&'.join(kept)}")
    except ValueError as error:
        raise invalid(url, str(error)) from None
    if modes:
        parameters["sslmode"] = max(modes, key=SSL_MODES.index)
    if hosts:
        parameters |= _hosts(hosts, parameters.get("port", ""))
    if schema not in (None, "public"):  # a pooler refuses options, so the default is left unsaid
        parameters["options"] = with_setting(parameters.get("options"), "search_path", schema)
    return Address(parameters, is_pooled)


def _ssl_mode(url: str, name: str, value: str) -> str:
    mode = value.lower().replace("_", "-")
    if (mode := _OTHER_MODES.get(mode, mode)) not in SSL_MODES:
        raise invalid(url, f"{name} must be one of {', '.join(SSL_MODES)}")
    return mode


def _hosts(given: list[str], port: str) -> dict[str, str]:
    """SQLAlchemy repeats the option, as in ?host=a:5432&host=b:5433."""
    pairs = [_HOST_AND_PORT.fullmatch(host) for host in given]
    if not any(pairs):
        return {"host": ",".join(given)}
    hosts = [pair[1].strip("[]") if pair else host for pair, host in zip(pairs, given, strict=True)]
    return {"host": ",".join(hosts), "port": ",".join(p[2] if p else port for p in pairs)}


def with_setting(options: str | None, name: str, value: object) -> str:
    """libpq's `options`, with one more setting for the server."""
    escaped = re.sub(r"[\\\s]", r"\\\g<0>", str(value))
    return f"{options or ''} -c {name}={escaped}".strip()
