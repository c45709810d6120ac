"""PyMySQL's connection, with the same use of TLS in every version of the driver."""

import ssl
from typing import Any

import pymysql
from pymysql.constants import CLIENT, CR

from jobkeel.errors import MissingExtra


class Connection(pymysql.connections.Connection):
    """Before 1.2, the driver went on in plain text if the server offered no TLS."""

    server_capabilities: int
    client_flag: int

    def __init__(self, **options: Any) -> None:
        self._allows_tls = not options.get("ssl_disabled")
        super().__init__(**options)

    def _request_authentication(self) -> None:
        is_offered, is_required = (
            flags & CLIENT.SSL for flags in (self.server_capabilities, self.client_flag)
        )
        if is_required and not is_offered:
            raise pymysql.OperationalError(
                CR.CR_SSL_CONNECTION_ERROR, "SSL is required, but the server does not offer it"
            )
        if is_offered and self._allows_tls and not self.ssl:
            self.ssl, self.ctx = True, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self.ctx.check_hostname, self.ctx.verify_mode = False, ssl.CERT_NONE
            self.client_flag |= CLIENT.SSL
        try:
            super()._request_authentication()  # type: ignore[misc]
        except RuntimeError as error:
            if "cryptography" not in str(error):
                raise
            raise MissingExtra("Without TLS, MySQL 8's way to log in", "mysql") from None
