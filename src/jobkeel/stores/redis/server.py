"""Talking to the server. Nothing is ever sent twice: after a lost reply, the caller decides."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from msgspec import msgpack
from redis import exceptions
from redis.connection import parse_url

from jobkeel.errors import ConfigurationError, SchemaError, StoreError, StoreFull, StoreUnavailable
from jobkeel.stores.pool import Pool, split_pool_size
from jobkeel.stores.protocol import CONNECT_TIMEOUT, FORMAT, PATIENT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.url_errors import invalid, redact, scrub, switch
from jobkeel.wording import command

SCRIPTS = Path(__file__).with_name("scripts")
TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
OPTIONS = ("durable", "pool_size", "db", "username", "password", *TLS_OPTIONS)
# A script holds up every other client, so none reads more than this many jobs, lanes or groups.
PAGE, MOST_GROUPS = 2000, 8000
LARGE, SLOWEST_PACE = 2**20, 2 * 2**20  # bytes, and bytes a second
_COPY = "local t = {} for i, key in ipairs(KEYS) do t[i] = redis.call('HGETALL', key) end return t"
_PASSING = re.compile(r"\b(BUSY|READONLY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN)\b")
_FULL = re.compile(r"used memory > 'maxmemory'|No space left")
_pack = msgpack.Encoder().encode


@cache
def _script(name: str) -> tuple[bytes, bytes]:
    source = b"".join((SCRIPTS / f"{part}.lua").read_bytes() for part in ("shared", name))
    return sha1(source, usedforsecurity=False).hexdigest().encode(), source


class Client:
    """One connection, used without redis-py's client, which is slower and resends commands."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def ask(self, *command: str | bytes | int) -> Any:
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        if len(packed) < LARGE:
            self.connection.send_packed_command([packed], False)
            return self.connection.read_response()
        # The socket's timeout applies to each piece that is sent or received. So a large command
        # or reply has as long as it needs, provided that it keeps moving.
        view = memoryview(packed)
        pieces = [view[start : start + LARGE] for start in range(0, len(view), LARGE)]
        self.connection.send_packed_command(pieces, False)
        return self.connection.read_response(timeout=REPLY_TIMEOUT + len(packed) / SLOWEST_PACE)

    def close(self) -> None:
        self.connection.disconnect()


class Server:
    def __init__(self, url: str, prefix: str) -> None:
        scheme, _, rest = url.partition("://")
        self.url = url = f"{scheme.lower().partition('+')[0]}://{rest}"
        self.description = redact(url)
        self.base = f"{{{prefix}}}:"
        address, pool_size = split_pool_size(url)
        try:
            options = parse_url(address)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise invalid(url, str(error)) from None
        if not re.fullmatch(r"(/\d*)?", urlsplit(url).path) or "#" in url:
            raise invalid(url, "write it as redis://user:password@host:port/database_number")
        self._kind = options.pop("connection_class", redis.Connection)
        if set(options) - {"host", "port", *OPTIONS}:
            raise invalid(url, f"its options can be {', '.join(OPTIONS)}")
        if self._kind is redis.Connection and set(options) & set(TLS_OPTIONS):
            raise invalid(url, "the ssl_ options need rediss://")
        self._must_be_durable = switch(url, "durable", options.pop("durable", "true"))
        self._options = options
        try:
            self._kind(**options, driver_info=None)  # it checks their values, and does not connect
        except redis.RedisError as error:
            raise invalid(url, str(error)) from None
        # Channels are shared by all of a server's databases.
        self.channel = f"{self.base}hints:{options.get('db', 0)}"
        self.migrations = 0  # how many this object has finished
        self._pool = Pool(self.connect, size=pool_size, description=self.description)

    def connect(self, timeout: float = REPLY_TIMEOUT) -> Client:
        client = Client(
            self._kind(
                **self._options,
                protocol=2,
                driver_info=None,
                socket_connect_timeout=CONNECT_TIMEOUT,
                socket_timeout=timeout,
                socket_keepalive=True,
            )
        )
        try:
            self._refuse_unsafe_settings(client)
            self._check_format(client)
        except BaseException:
            client.close()
            raise
        return client

    def _refuse_unsafe_settings(self, client: Client) -> None:
        # It reads INFO, as managed servers often forbid CONFIG.
        info = dict(re.findall(r"(\w+):(\S*)", client.ask("INFO").decode(errors="replace")))
        if info.get("loading") == "1":  # a loading server reports no append-only file
            raise exceptions.BusyLoadingError("it is loading its data")
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise ConfigurationError(
                f"The Redis server {self.description} has maxmemory-policy {policy}, which deletes "
                "jobs when memory runs short. Set maxmemory-policy to noeviction."
            )
        is_durable = info.get("aof_enabled") == "1" or info.get("connected_slaves", "0") != "0"
        if self._must_be_durable and not is_durable:
            raise ConfigurationError(
                f"The Redis server {self.description} has neither an append-only file (AOF) nor "
                "a replica, so a crash would lose jobs. Set appendonly yes, or accept that risk "
                "by adding ?durable=false to the URL."
            )
        self._must_be_durable = False  # losing the replica later must not stop a running process

    def _check_format(self, client: Client) -> None:
        found, migrating = client.ask("MGET", self.base + "format", self.base + "migrating")
        if found is None:
            with suppress(exceptions.ResponseError):  # a full or read-only server can still be read
                client.ask("SETNX", self.base + "format", FORMAT)
        elif int(found) > FORMAT:
            raise SchemaError(
                f"The Redis store has format {int(found)}, and this jobkeel knows only up to "
                f"{FORMAT}. Upgrade jobkeel."
            )
        elif int(found) < FORMAT or migrating is not None:
            piece = "EVAL", _script("migrate")[1], 1, self.base, _pack([FORMAT])
            while (progress := client.ask(*piece)) == b"more":
                pass
            self.migrations += progress == b"finished"

    def ask(self, *command: str | bytes | int) -> Any:
        try:
            client = self._pool.take()
            try:
                reply = client.ask(*command)
            except BaseException:
                self._pool.drop(client)
                raise
        except exceptions.NoScriptError:
            raise
        except (redis.RedisError, OSError) as error:
            raise self.translate(error) from None
        self._pool.give_back(client)
        return reply

    def run(self, name: str, *arguments: object, unpacked: Sequence[str | bytes] = ()) -> Any:
        """Run a script. Its arguments are packed into one, in which False stands for None."""
        digest, source = _script(name)
        packed = _pack(arguments)
        try:
            return self.ask(b"EVALSHA", digest, b"1", self.base, packed, *unpacked)
        except exceptions.NoScriptError:
            return self.ask(b"EVAL", source, b"1", self.base, packed, *unpacked)

    def whole_hashes(self, *names: str) -> list[dict[bytes, bytes]]:
        """These hashes as they stood at one instant."""
        keys = [self.base + name for name in names]
        try:
            with closing(self.connect(PATIENT_TIMEOUT)) as client:
                try:
                    client.ask("MULTI")
                    for key in keys:
                        client.ask("HGETALL", key)
                    hashes = client.ask("EXEC")
                except exceptions.OutOfMemoryError:  # a script is slower, but a full server runs it
                    client.close()
                    hashes = client.ask("EVAL", _COPY, len(keys), *keys)
        except (redis.RedisError, OSError) as error:
            raise self.translate(error) from None
        return [dict(zip(flat[::2], flat[1::2], strict=True)) for flat in hashes]

    def translate(self, error: Exception) -> StoreError:
        text = f"{getattr(error, 'status_code', None) or ''} {error}"
        message, where = scrub(str(error), self.url), f"The Redis store {self.description}"
        if _FULL.search(text):
            return StoreFull(
                f"{where} is full. Delete finished jobs ({command('prune')}), or raise its "
                f"maxmemory. ({message.partition(' script:')[0]})"
            )
        is_refusal = isinstance(error, exceptions.ResponseError)
        if is_refusal and not _PASSING.search(text) and "read only replica" not in text:
            return StoreError(f"{where} refused: {message}")
        self._pool.clear()  # what ended this connection has most likely ended the rest
        return StoreUnavailable(
            f"{where} is unreachable: {message.rstrip('.')}. Check the URL and the server."
        )

    def close(self) -> None:
        self._pool.clear()


class Subscription:
    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            self._client = server.connect()
            self._client.ask("SUBSCRIBE", server.channel)
        except (redis.RedisError, OSError) as error:
            raise server.translate(error) from None

    def wait(self, timeout: float) -> bool:
        connection = self._client.connection
        try:
            if heard := bool(connection.can_read(timeout)):
                connection.read_response()
        except (redis.RedisError, OSError) as error:
            raise self._server.translate(error) from None
        return heard

    def close(self) -> None:
        self._client.close()
