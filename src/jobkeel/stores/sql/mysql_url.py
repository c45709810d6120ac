"""A MySQL URL as hosts and other libraries write it, in PyMySQL's terms."""

import json
import re
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from jobkeel.stores.url_errors import invalid, switch

FILES = ("ssl_ca", "ssl_cert", "ssl_key")
TEXT_OPTIONS = ("unix_socket", *FILES, "password")
SWITCHES = ("ssl_disabled", "ssl_required", "ssl_verify_cert", "ssl_verify_identity")
SSL_MODES: dict[str, dict[str, bool]] = {
    "DISABLED": {"ssl_disabled": True},
    "PREFERRED": {},
    "REQUIRED": {"ssl_required": True, "ssl_verify_cert": False, "ssl_verify_identity": False},
    "VERIFY_CA": {"ssl_verify_cert": True, "ssl_verify_identity": False},
    "VERIFY_IDENTITY": {"ssl_verify_cert": True, "ssl_verify_identity": True},
}
_OTHER_MODES = {
    **dict.fromkeys(("DISABLE", "FALSE", "0"), "DISABLED"),
    **dict.fromkeys(("REQUIRE", "TRUE", "1", "ACCEPT_INVALID_CERTS", "SKIP_VERIFY"), "REQUIRED"),
    **dict.fromkeys(("VERIFY_FULL", "STRICT"), "VERIFY_IDENTITY"),
    "PREFER": "PREFERRED",
}


def _bare(name: str) -> str:
    """Each library has its own spelling: ssl-mode, ssl_mode, sslMode."""
    return re.sub("[-_]", "", name.lower())


_NAMES = {_bare(name): name for name in (*TEXT_OPTIONS, *SWITCHES)} | {
    "socket": "unix_socket",
    "sslcheckhostname": "ssl_verify_identity",
}
_MODE_NAMES = ("sslmode", "sslaccept", "ssl", "tls", "usessl", "requiressl")
# They tune the pool or the conversions of another program that shares the URL.
_NOT_OURS = {
    *("allowpublickeyretrieval", "autoreconnect", "charset", "connectionlimit", "encoding"),
    *("parsetime", "pool", "poolsize", "pooltimeout", "reconnect", "servertimezone"),
}


def connection_options(url: str) -> dict[str, Any]:
    """The arguments of `pymysql.connect` that a URL stands for."""
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = {
            "host": parts.hostname,
            "port": parts.port or 3306,
            "user": unquote(parts.username or "") or None,
            "password": unquote(parts.password or ""),
            "database": unquote(parts.path[1:]),
        }
    except ValueError as error:
        raise invalid(url, str(error)) from None
    if not options["database"] or "@" in parts.path + parts.fragment:
        raise invalid(url, "write it as mysql://user:password@host/database")
    options |= _read_query(url, parts.query)
    _settle_tls(url, options)
    options["password"] = options["password"].encode()  # the driver would use Latin-1
    return options


def _read_query(url: str, query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for given, value in parse_qsl(query, keep_blank_values=True):
        name, switches = _NAMES.get(_bare(given)), {}
        if name in TEXT_OPTIONS:
            options[name] = value
        elif name is not None:
            switches = {name: switch(url, given, value)}
        elif _bare(given) in _MODE_NAMES:
            switches = SSL_MODES[_ssl_mode(url, given, value)]
        elif _bare(given) not in _NOT_OURS:
            known = ", ".join((*TEXT_OPTIONS, "ssl_mode", *SWITCHES, "pool_size"))
            raise invalid(url, f"its options can be {known}")
        for name, is_on in switches.items():  # of two demands, the higher holds
            options[name] = options.get(name, False) or is_on
    if "sslcert=" in query and not options.keys() & {"ssl_key", "ssl_ca"}:
        options["ssl_ca"] = options.pop("ssl_cert")  # Prisma's name for the authorities
    return options


def _ssl_mode(url: str, name: str, value: str) -> str:
    mode = value.upper().replace("-", "_")
    if name == "tls" and mode in ("TRUE", "1"):  # as in Go's driver
        return "VERIFY_IDENTITY"
    with suppress(ValueError, AttributeError):  # as in Node's drivers
        if (settings := json.loads(value)).keys() == {"rejectUnauthorized"}:
            return "VERIFY_IDENTITY" if settings["rejectUnauthorized"] else "REQUIRED"
    if (mode := _OTHER_MODES.get(mode, mode)) not in SSL_MODES:
        raise invalid(url, f"{name} must be one of {', '.join(SSL_MODES)}")
    return mode


def _settle_tls(url: str, options: dict[str, Any]) -> None:
    if options.get("ssl_disabled") and any(map(options.get, (*FILES, *SWITCHES[1:]))):
        raise invalid(url, "one option asks for TLS and another turns it off. Remove one of them")
    if options.pop("ssl_required", False):
        options["ssl"] = {"check_hostname": False}  # any other TLS option takes its place
    if options.get("ssl_verify_identity"):
        options["ssl_verify_cert"] = True
        # With no file of authorities, the driver would check no name.
        options["ssl_ca"] = options.get("ssl_ca") or ssl.get_default_verify_paths().cafile
        if options["ssl_ca"] is None:
            raise invalid(url, "ssl_verify_identity needs ssl_ca, a file of authorities")
    if "ssl_ca" in options:  # the driver would read the file, and then verify nothing
        options.setdefault("ssl_verify_cert", True)
        options.setdefault("ssl_verify_identity", options["ssl_verify_cert"])
