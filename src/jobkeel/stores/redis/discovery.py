"""Finding the primary that holds a prefix's keys, with redis-py's Sentinel and Cluster clients.

They only find it. Commands do not go through them, as they resend one whose reply was lost.
"""

import math
from contextlib import closing
from time import monotonic
from typing import Any

from redis import Redis, exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.crc import key_slot
from redis.retry import Retry
from redis.sentinel import Sentinel

from jobkeel.stores.protocol import CONNECT_TIMEOUT
from jobkeel.stores.redis.address import Address, Host
from jobkeel.stores.redis.driver import ERRORS, RESP2, code_of
from jobkeel.stores.url_errors import scrub

ASK_TIMEOUT = 1.0  # seconds for each host, so that a silent one leaves time for the others
RECHECK_AFTER, RECHECK_AFTER_FAILURE = 1.0, 5.0
_NO_RETRY = Retry(NoBackoff(), 0)


class Discovery:
    """Threads share it without a lock: at worst, two of them ask the same question."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._hosts = address.hosts  # whom to ask, the likeliest to answer first
        # These clients keep their greeting. Without a first reply to read, redis-py's pool takes
        # TLS's session tickets for stray data, and refuses the connection.
        self._options = {
            **RESP2,
            **address.tls,
            **({"ssl": True} if address.tls else {}),
            "socket_connect_timeout": ASK_TIMEOUT,
            "socket_timeout": ASK_TIMEOUT,
        }
        self._is_in_doubt = True
        self.primary: Host | None = None
        self.changes = 0  # how often the primary has changed

    def find(self) -> Host:
        if self.primary is not None and not self._is_in_doubt:
            self.recheck()
            return self.primary
        deadline, reasons = monotonic() + CONNECT_TIMEOUT - ASK_TIMEOUT, []
        for host in self._hosts:
            try:
                return self.move_to(self._ask(host))
            except ERRORS as error:
                self._ask_last(host)
                reasons.append(f"{host[0]}:{host[1]} ({self._explain(error)})")
            if monotonic() > deadline:
                break
        raise exceptions.ConnectionError(f"no primary was named by {', '.join(reasons)}")

    def move_to(self, primary: Host) -> Host:
        self.changes += primary != self.primary
        self.primary, self._is_in_doubt = primary, False
        return primary

    def doubt(self) -> None:
        """The primary has failed, so the next connection asks again."""
        self._is_in_doubt = True
        if self.primary in self._hosts:
            self._ask_last(self.primary)

    def recheck(self) -> None:
        """Called before each command."""

    def close(self) -> None:
        pass

    def _ask_last(self, host: Host) -> None:
        self._hosts = sorted(self._hosts, key=lambda each: each == host)

    def _ask(self, host: Host) -> Host:
        raise NotImplementedError

    def _explain(self, error: Exception) -> str:
        return scrub(str(error), self._address.url).rstrip(".")


class Sentinels(Discovery):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        options = {**self._options, **address.sentinel_account, "retry": _NO_RETRY}
        clients = Sentinel(address.hosts, sentinel_kwargs=options).sentinels
        self._clients: dict[Host, Any] = dict(zip(address.hosts, clients, strict=True))
        self._recheck_at = math.inf

    def _ask(self, host: Host) -> Host:
        # Unlike `discover_master`, this keeps the cause of a failure, and names the new primary
        # as soon as it is promoted.
        name = self._address.name
        found = self._clients[host].execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        if found is None:
            raise exceptions.ConnectionError(f"it watches no service named {name}")
        self._recheck_at = monotonic() + RECHECK_AFTER
        return found[0].decode(), int(found[1])

    def recheck(self) -> None:
        # A primary that was replaced while it was alive goes on taking writes for some seconds,
        # and then loses them all. Only the Sentinels know.
        if monotonic() > self._recheck_at:
            self._recheck_at, host = monotonic() + RECHECK_AFTER_FAILURE, self._hosts[0]
            try:
                self.move_to(self._ask(host))
            except ERRORS:
                self._ask_last(host)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, exceptions.AuthenticationError) or code_of(error) == "WRONGPASS":
            return f"{super()._explain(error)}; its password goes in sentinel_password"
        return super()._explain(error)

    def close(self) -> None:
        for client in self._clients.values():
            client.connection_pool.disconnect(inuse_connections=False)


class Cluster(Discovery):
    def __init__(self, address: Address, key: str) -> None:
        super().__init__(address)
        self._slot = key_slot(key.encode())

    def _ask(self, host: Host) -> Host:
        options = {**self._options, **self._address.account}
        # Older versions of NodesManager do not say why they could not use a node.
        with Redis(*host, **options, retry=_NO_RETRY) as node:
            if not node.execute_command("INFO", "cluster").get("cluster_enabled"):
                raise exceptions.ConnectionError("it is in no cluster, so leave out +cluster")
        # RedisCluster itself would also need the cluster's first primary, which may be down.
        first = ClusterNode(*host)  # type: ignore[no-untyped-call]
        with closing(NodesManager([first], require_full_coverage=False, **options)) as nodes:
            owner = nodes.get_node_from_slot(self._slot)
            # The URL may name only the node that is about to fail.
            members = [(each.host, each.port) for each in nodes.nodes_cache.values()]
        self._hosts = list(dict.fromkeys([host, *members, *self._address.hosts]))
        return owner.host, owner.port

    def follow(self, moved: Exception) -> None:
        """Go where a MOVED reply points. An empty host in it means the host that replied."""
        host, _, port = str(moved).rpartition(" ")[2].rpartition(":")
        self.move_to((host or (self.primary or self._hosts[0])[0], int(port)))
