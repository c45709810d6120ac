"""What a Redis URL says: where the servers are, and how to log in to them."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.connection import to_bool

from jobkeel.stores.pool import split_pool_size
from jobkeel.stores.schemes import redis_scheme
from jobkeel.stores.url_errors import invalid, switch

Host = tuple[str, int]

TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
OPTIONS = ("durable", "pool_size", "db", "username", "password", *TLS_OPTIONS)
# Celery's URLs for a socket call the database `virtual_host`.
_MORE_OPTIONS = {
    "sentinel": ("sentinel_username", "sentinel_password"),
    "socket": ("virtual_host",),
}
# For each way to reach a server: the pattern of the URL's path, and an example of the URL.
_FORMS = {
    "": (r"(/(?P<db>\d*))?", "redis://user:password@host:port/database_number"),
    "sentinel": (
        r"/(?P<name>[^/]+)(/(?P<db>\d*))?",
        "redis+sentinel://user:password@host:port,host:port/service/database_number",
    ),
    "cluster": (r"(/(?P<db>\d*))?", "redis+cluster://user:password@host:port,host:port"),
    "socket": (r"(?P<name>/.+)", "redis+socket://user:password@/path/to/redis.sock?db=0"),
}


@dataclass(frozen=True, repr=False)
class Address:
    url: str  # with its scheme in the usual spelling
    way: str  # a key of _FORMS
    hosts: list[Host]
    name: str  # the name of Sentinel's service, or the socket's path
    database: int
    account: dict[str, Any]
    sentinel_account: dict[str, Any]
    tls: dict[str, Any]  # empty for a connection in plain text
    must_be_durable: bool
    pool_size: int


def parse(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    spelling = redis_scheme(scheme)
    assert spelling is not None
    base, _, way = spelling.partition("+")
    url = f"{spelling}://{rest}"
    without_pool_size, pool_size = split_pool_size(url)
    login, servers, path, query = _split(without_pool_size)
    pattern, example = _FORMS[way]
    found, hosts = re.fullmatch(pattern, path), _hosts(servers, way)
    if found is None or hosts is None or "#" in url:
        raise invalid(url, f"write it as {example}")

    options, known = dict(reversed(parse_qsl(query))), (*OPTIONS, *_MORE_OPTIONS.get(way, ()))
    if set(options) - set(known):
        raise invalid(url, f"its options can be {', '.join(known)}")
    if base != "rediss" and set(options) & set(TLS_OPTIONS):
        raise invalid(url, "the ssl_ options need rediss://")
    database = (
        options.get("db") or options.get("virtual_host") or found.groupdict().get("db") or "0"
    )
    if not re.fullmatch(r"[0-9]{1,9}", database):
        raise invalid(url, "the database must be a number")
    if way == "cluster" and int(database):
        raise invalid(url, "a cluster has only database 0. Keep apps apart with `prefix`")

    username, _, password = map(unquote, login.partition(":"))
    names = ("username", "password")
    return Address(
        url=url,
        way=way,
        hosts=hosts,
        name=unquote(found.groupdict().get("name", "")),
        database=int(database),
        account={
            "username": username or options.get("username"),
            "password": password or options.get("password"),
        },
        sentinel_account={name: options.get(f"sentinel_{name}") for name in names},
        tls=_tls(url, options) if base == "rediss" else {},
        must_be_durable=switch(url, "durable", options.get("durable", "true")),
        pool_size=pool_size,
    )


def _split(url: str) -> tuple[str, str, str, str]:
    """The account, hosts, path and query. `urlsplit` refuses a list of IPv6 hosts."""
    location, _, query = url.partition("://")[2].strip().partition("?")
    authority, slash, path = location.partition("/")
    login, _, servers = authority.rpartition("@")
    return login, servers, slash + path, query


def _hosts(servers: str, way: str) -> list[Host] | None:
    """None if they are not what this way needs."""
    if way == "socket":
        return None if servers else []
    hosts, usual_port = [], 26379 if way == "sentinel" else 6379
    for server in servers.split(","):
        try:
            parts = urlsplit(f"//{server}")
            hosts.append((unquote(parts.hostname or "localhost"), parts.port or usual_port))
        except ValueError:
            return None
        if way and not parts.hostname:
            return None
    return hosts if way or len(hosts) == 1 else None


def _tls(url: str, options: dict[str, str]) -> dict[str, Any]:
    given = options.get("ssl_cert_reqs", "required")
    demand = given.lower().removeprefix("ssl.").removeprefix("cert_")
    if demand not in ("required", "optional", "none"):
        raise invalid(url, f"ssl_cert_reqs must be required, optional or none, not {given}")
    # Before version 6, redis-py checks the name only if it is told to.
    checks_name = to_bool(options.get("ssl_check_hostname", "true"))  # type: ignore[no-untyped-call]
    files = {name: options[name] for name in TLS_OPTIONS if name in options}
    return files | {"ssl_cert_reqs": demand, "ssl_check_hostname": checks_name and demand != "none"}
