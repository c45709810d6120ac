"""Serving the ASGI application on a port."""

import socket
from collections.abc import Sequence

import uvicorn
from starlette.types import ASGIApp

from jobkeel.errors import ConfigurationError

GRACE = 10


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError, TypeError) as error:
        raise ConfigurationError(
            f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, each answer on a kept connection waits for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server(
    web: ASGIApp, trusted_proxies: Sequence[str] = (), root_path: str = ""
) -> uvicorn.Server:
    config = uvicorn.Config(
        web,
        proxy_headers=bool(trusted_proxies),  # by default, uvicorn believes all of loopback
        forwarded_allow_ips=list(trusted_proxies),
        root_path=root_path.rstrip("/"),
        access_log=False,  # a login link would put its token there
        log_config=None,
        log_level="warning",
        server_header=False,
        ws="none",
        workers=1,
        timeout_graceful_shutdown=GRACE,
    )
    return uvicorn.Server(config)
