"""What differs between the versions of redis-py."""

import inspect
from typing import Any

import redis
from redis import exceptions

from jobkeel.stores.redis.address import Address, Host

_KNOWN = inspect.signature(redis.Redis.__init__).parameters
# Older versions speak only RESP2, and do not greet the server with CLIENT SETINFO.
RESP2: dict[str, Any] = {"protocol": 2} if "protocol" in _KNOWN else {}
_GREETING = ("driver_info",) if "driver_info" in _KNOWN else ("lib_name", "lib_version")
_PLAIN = RESP2 | {name: None for name in _GREETING if name in _KNOWN}
# Some versions take the code off an error's message, and leave only the class to tell it by.
_CODES = {
    exceptions.MovedError: "MOVED",
    exceptions.AskError: "ASK",
    exceptions.TryAgainError: "TRYAGAIN",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.ReadOnlyError: "READONLY",
}
ERRORS = (redis.RedisError, exceptions.RedisClusterException, OSError)


def code_of(error: BaseException) -> str:
    """The first word of the server's refusal, or nothing for any other error."""
    if not isinstance(error, exceptions.ResponseError):
        return ""
    by_class = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(by_class, None) or getattr(error, "status_code", None) or str(error).split(" ")[0]


def connection(address: Address, host: Host | None, connecting: float, replying: float) -> Any:
    """A connection that opens at its first use, with these timeouts. A socket has no host."""
    options = {**_PLAIN, **address.account, "db": address.database, "socket_timeout": replying}
    kind: Any = redis.UnixDomainSocketConnection
    if host is None:
        return kind(path=address.name, **options)
    kind = redis.SSLConnection if address.tls else redis.Connection
    options |= {"socket_connect_timeout": connecting, "socket_keepalive": True, **address.tls}
    return kind(host=host[0], port=host[1], **options)
