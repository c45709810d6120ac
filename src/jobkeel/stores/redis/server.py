"""Talking to the server. Nothing ever runs twice: after a lost reply, the caller decides."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha1
from pathlib import Path
from typing import Any, TypeVar

import hiredis
from msgspec import msgpack
from redis import exceptions

from jobkeel.errors import SchemaError, StoreError, StoreFull, StoreUnavailable
from jobkeel.stores.pool import Pool
from jobkeel.stores.protocol import CONNECT_TIMEOUT, FORMAT, PATIENT_TIMEOUT, REPLY_TIMEOUT
from jobkeel.stores.redis import driver
from jobkeel.stores.redis.address import Host, parse
from jobkeel.stores.redis.discovery import ASK_TIMEOUT, Cluster, Discovery, Sentinels
from jobkeel.stores.url_errors import redact, scrub
from jobkeel.wording import command

T = TypeVar("T")

SCRIPTS = Path(__file__).with_name("scripts")
# A script holds up every other client, so none reads more than this many jobs, lanes or groups.
PAGE, MOST_GROUPS = 2000, 8000
LARGE, SLOWEST_PACE = 2**20, 2 * 2**20  # bytes, and bytes a second
LONGEST_MOVE = 4.0  # seconds for which a command waits while its slot moves
_COPY = "local t = {} for i, key in ipairs(KEYS) do t[i] = redis.call('HGETALL', key) end return t"
_PASSING = re.compile(r"\b(BUSY|READONLY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN)\b")
_SLOT_IS_MOVING = ("ASK", "TRYAGAIN")
_FULL = re.compile(r"used memory > 'maxmemory'|No space left")
_pack = msgpack.Encoder().encode


@cache
def _script(name: str) -> tuple[bytes, bytes]:
    source = b"".join((SCRIPTS / f"{part}.lua").read_bytes() for part in ("shared", name))
    return sha1(source, usedforsecurity=False).hexdigest().encode(), source


class Client:
    """One connection, used without redis-py's client, which is slower and resends commands."""

    def __init__(self, connection: Any, host: Host | None) -> None:
        self.connection, self.host = connection, host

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
        if not self.connection.can_read(REPLY_TIMEOUT + len(packed) / SLOWEST_PACE):
            raise exceptions.TimeoutError("Timeout reading from socket")
        return self.connection.read_response()

    def close(self) -> None:
        self.connection.disconnect()


class Server:
    def __init__(self, url: str, prefix: str) -> None:
        self.address = address = parse(url)
        self.url, self.description = address.url, redact(address.url)
        self.base = f"{{{prefix}}}:"
        self._discovery: Discovery | None = None
        if address.way == "sentinel":
            self._discovery = Sentinels(address)
        elif address.way == "cluster":
            self._discovery = Cluster(address, self.base)
        self._must_be_durable = address.must_be_durable
        # Channels are shared by all of a server's databases.
        self.channel = f"{self.base}hints:{address.database}"
        self.migrations = 0  # how many this object has finished
        self._pool = Pool(self.connect, size=address.pool_size, description=self.description)

    @property
    def moves(self) -> int:
        """It rises whenever commands begin to go to another server."""
        return self._discovery.changes if self._discovery else 0

    def connect(self, timeout: float = REPLY_TIMEOUT) -> Client:
        deadline = time.monotonic() + CONNECT_TIMEOUT
        host = self._discovery.find() if self._discovery else next(iter(self.address.hosts), None)
        left = max(deadline - time.monotonic(), ASK_TIMEOUT)
        client = Client(driver.connection(self.address, host, left, timeout), host)
        try:
            # It reads INFO, as managed servers often forbid CONFIG.
            info = dict(re.findall(r"(\w+):(\S*)", client.ask("INFO").decode(errors="replace")))
            if info.get("loading") == "1":  # a loading server reports no append-only file
                raise exceptions.BusyLoadingError("it is loading its data")
            if self.address.way == "sentinel" and info.get("role") != "master":
                raise exceptions.ConnectionError("the primary that Sentinel named is a replica")
            keys = (self.base + name for name in ("format", "migrating", "durable"))
            found, migrating, has_passed = client.ask("MGET", *keys)
            self._refuse_eviction(info)
            if not has_passed:
                self._check_durability(client, info)
            self._must_be_durable = False  # a running process goes on even if the store is emptied
            self._check_format(client, found, migrating)
        except BaseException:
            client.close()
            raise
        return client

    def _refuse_eviction(self, info: dict[str, str]) -> None:
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise StoreError(
                f"The Redis server {self.description} has maxmemory-policy {policy}, which deletes "
                "jobs when memory runs short. Set maxmemory-policy to noeviction."
            )

    def _check_durability(self, client: Client, info: dict[str, str]) -> None:
        """A pass is kept in the store, since a failover leaves a sound server with no replica."""
        if info.get("aof_enabled") == "1" or info.get("connected_slaves", "0") != "0":
            with suppress(exceptions.ResponseError):  # a full or read-only server can still be read
                client.ask("SETNX", self.base + "durable", 1)
        elif self._must_be_durable:
            raise StoreError(
                f"The Redis server {self.description} has neither an append-only file (AOF) nor "
                "a replica, so a crash would lose jobs. Set appendonly yes, or accept that risk "
                "by adding ?durable=false to the URL."
            )

    def _check_format(self, client: Client, found: bytes | None, migrating: bytes | None) -> None:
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
        return self.attempt(self._ask, command)

    def _ask(self, command: tuple[str | bytes | int, ...]) -> Any:
        client = self._take(self._discovery) if self._discovery else self._pool.take()
        try:
            reply = client.ask(*command)
        except BaseException as error:
            is_sound = driver.code_of(error) in _SLOT_IS_MOVING
            (self._pool.give_back if is_sound else self._pool.drop)(client)
            raise
        self._pool.give_back(client)
        return reply

    def _take(self, discovery: Discovery) -> Client:
        discovery.recheck()
        while (client := self._pool.take()).host != discovery.primary:
            self._pool.drop(client)
        return client

    def attempt(self, action: Callable[..., T], *arguments: object) -> T:
        """Call it, with errors translated. It is called again only if a cluster turned it away.

        While a slot moves, its keys are split between two nodes, and a script on either would see
        a part of the store. Each script names one key that never exists, so the old node answers
        ASK from the start of the move to its end. That is waited out, and never followed.
        """
        waited, pause = 0.0, 0.005
        while True:
            try:
                return action(*arguments)
            except exceptions.NoScriptError:
                raise
            except driver.ERRORS as error:
                code, cluster = driver.code_of(error), self._discovery
                is_redirected = code == "MOVED" or code in _SLOT_IS_MOVING
                if not (is_redirected and isinstance(cluster, Cluster)) or waited > LONGEST_MOVE:
                    raise self.translate(error) from None
                if code == "MOVED":
                    cluster.follow(error)
            time.sleep(pause)
            waited, pause = waited + pause, min(2 * pause, 0.1)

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
        hashes = self.attempt(self._whole_hashes, [self.base + name for name in names])
        return [dict(zip(flat[::2], flat[1::2], strict=True)) for flat in hashes]

    def _whole_hashes(self, keys: list[str]) -> Any:
        with closing(self.connect(PATIENT_TIMEOUT)) as client:
            try:
                client.ask("MULTI")
                for key in keys:
                    client.ask("HGETALL", key)
                return client.ask("EXEC")
            except exceptions.ResponseError as error:
                if not _FULL.search(str(error)):
                    raise
            client.close()  # a script is slower, but a full server runs it
            return client.ask("EVAL", _COPY, len(keys), *keys)

    def translate(self, error: Exception) -> StoreError:
        code = driver.code_of(error)
        text = f"{code} {error}"
        message, where = scrub(str(error), self.url), f"The Redis store {self.description}"
        if _FULL.search(text):
            return StoreFull(
                f"{where} is full. Delete finished jobs ({command('prune')}), or raise its "
                f"maxmemory. ({message.partition(' script:')[0]})"
            )
        if code == "MOVED" and self.address.way != "cluster":
            scheme = "rediss" if self.address.tls else "redis"
            return StoreUnavailable(
                f"{where} is in a cluster. Start its URL with {scheme}+cluster://"
            )
        if code == "MOVED" or code in _SLOT_IS_MOVING:
            return StoreUnavailable(
                f"{where} is waiting for its slot to move to another node. If no move is under "
                "way, one was left unfinished: run redis-cli --cluster fix."
            )
        is_refusal = isinstance(error, exceptions.ResponseError) and code != "WRONGPASS"
        if is_refusal and not _PASSING.search(text) and "read only replica" not in text:
            return StoreError(f"{where} refused: {message}")
        self._pool.clear()  # what ended this connection has most likely ended the rest
        if self._discovery:
            self._discovery.doubt()
        return StoreUnavailable(
            f"{where} is unreachable: {message.rstrip('.')}. Check the URL and the server."
        )

    def close(self) -> None:
        self._pool.clear()
        if self._discovery:
            self._discovery.close()


class Subscription:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._client = server.attempt(server.connect)
        try:
            server.attempt(self._client.ask, "SUBSCRIBE", server.channel)
        except BaseException:
            self.close()
            raise

    def wait(self, timeout: float) -> bool:
        connection = self._client.connection
        try:
            if heard := bool(connection.can_read(timeout)):
                connection.read_response()
        except driver.ERRORS as error:
            raise self._server.translate(error) from None
        return heard

    def close(self) -> None:
        self._client.close()
