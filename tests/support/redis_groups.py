"""Private Redis servers that work together: under Sentinel, or as a cluster."""

from contextlib import ExitStack, suppress

import redis
from redis.crc import key_slot

from tests.support.servers import PrivateRedis, free_port, program
from tests.support.waiting import wait_until

SERVICE = "jobs"
# Milliseconds until a silent primary is down. A busy machine must cause no failover of its own.
PATIENT, IMPATIENT = 60_000, 500
# No append-only file, so that only a replica makes the server durable.
REPLICATED = ("--appendonly", "no", "--repl-diskless-sync-delay", 0)


def ask(server, *command):
    """The reply as the server sent it, whatever the version of redis-py."""
    options = {"protocol": 2} if redis.VERSION >= (5,) else {}
    connection = redis.Connection(host="127.0.0.1", port=server.port, socket_timeout=30, **options)
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()


def offset(server):
    return server.client().info("replication")["master_repl_offset"]


class PrivateSentinel(PrivateRedis):
    def __init__(self, primary, quorum, options=()):
        super().__init__(options=options)
        (self.folder / "sentinel.conf").write_text(
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} {quorum}\n"
            f"sentinel down-after-milliseconds {SERVICE} {PATIENT}\n"
            f"sentinel failover-timeout {SERVICE} 3000\n"
        )

    def view(self, part):
        with self.client() as client:
            return client.execute_command(f"SENTINEL {part}", SERVICE)

    def command(self):
        where = ["--bind", "127.0.0.1", "--port", str(self.port)]
        options = map(str, self.options)
        return [program("redis-server"), "sentinel.conf", "--sentinel", *where, *options]


class SentinelGroup(ExitStack):
    """A primary, its replica and their Sentinels."""

    def __init__(self, sentinels=1, options=REPLICATED):
        super().__init__()
        self._options = options
        with ExitStack() as stack:
            primary = stack.enter_context(PrivateRedis(options=options))
            following = (*options, "--replicaof", "127.0.0.1", primary.port)
            self.servers = [primary, stack.enter_context(PrivateRedis(options=following))]
            wait_until(lambda: self._is_following(self.servers[1]))
            quorum = sentinels // 2 + 1
            self.sentinels = [
                stack.enter_context(PrivateSentinel(primary, quorum)) for _ in range(sentinels)
            ]
            wait_until(self.is_ready, what="the Sentinels to find all servers")
            self.push(stack.pop_all())
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/{SERVICE}/0"

    @property
    def primary(self):
        _, port = ask(self.sentinels[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return next(server for server in self.servers if server.port == int(port))

    @property
    def replica(self):
        primary = self.primary
        return next(server for server in self.servers if server is not primary)

    def _is_following(self, server):
        return server.client().info("replication").get("master_link_status") == "up"

    def is_ready(self):
        """Whether a failover can begin."""
        for sentinel in self.sentinels:
            primary, replicas = (sentinel.view(part) for part in ("MASTER", "SLAVES"))
            if primary["port"] != self.primary.port:
                return False
            if primary["num-other-sentinels"] < len(self.sentinels) - 1:
                return False
            if [each["flags"] for each in (primary, *replicas)] != ["master", "slave"]:
                return False
        return self._is_following(self.replica)

    def wait_for_replica(self):
        """Until it has all that was written so far."""
        written, replica = offset(self.primary), self.replica
        wait_until(lambda: offset(replica) >= written)

    def replace_dead_primary(self, dead):
        def have_all_switched():
            return all(each.view("MASTER")["port"] != dead.port for each in self.sentinels)

        self._set_patience(IMPATIENT)
        wait_until(have_all_switched, what="the failover")
        self._set_patience(PATIENT)

    def _set_patience(self, milliseconds):
        for sentinel in self.sentinels:
            ask(sentinel, "SENTINEL", "SET", SERVICE, "down-after-milliseconds", milliseconds)

    def rejoin(self, dead):
        """Start the old primary as the new one's replica."""
        dead.options = (*self._options, "--replicaof", "127.0.0.1", self.primary.port)
        dead.start()
        wait_until(self.is_ready, what="the old primary to follow the new one")

    def replace_living_primary(self):
        old = self.primary

        def has_begun():
            with suppress(redis.ResponseError):  # it has not heard from the replica lately
                return ask(self.sentinels[0], "SENTINEL", "FAILOVER", SERVICE)

        wait_until(has_begun)
        wait_until(lambda: self.primary is not old, what="the failover")


class ClusterGroup(ExitStack):
    """Two primaries. The first has every slot at the start."""

    def __init__(self):
        super().__init__()
        with ExitStack() as stack:
            buses = [free_port(), free_port()]
            self.nodes = first, second = [
                stack.enter_context(
                    PrivateRedis(
                        options=(
                            *("--cluster-enabled", "yes", "--cluster-port", bus),
                            *("--cluster-allow-replica-migration", "no", "--appendfsync", "no"),
                        )
                    )
                )
                for bus in buses
            ]
            ask(first, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            ask(first, "CLUSTER", "MEET", "127.0.0.1", second.port, buses[1])
            for node in self.nodes:
                wait_until(lambda node=node: self._is_ready(node), what="the cluster to form")
            self.push(stack.pop_all())

    def _is_ready(self, node):
        is_up = b"cluster_state:ok" in ask(node, "CLUSTER", "INFO")
        return is_up and ask(node, "CLUSTER", "NODES").count(b"master") == 2

    def move_slot(self, prefix, source, target):
        """The steps of `redis-cli --cluster reshard`. It yields after each key."""
        slot = key_slot(prefix.encode())
        source_id, target_id = (ask(node, "CLUSTER", "MYID") for node in (source, target))
        ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
            ask(source, "MIGRATE", "127.0.0.1", target.port, keys[0], 0, 10_000)
            yield
        for node in (target, source):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
