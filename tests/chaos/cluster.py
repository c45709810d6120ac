"""The private servers, the workers and the producers of one run."""

import itertools
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

from jobkeel import App
from tests.chaos.hosts import Host
from tests.chaos.terms import KEYS, LEASE, RATE, SIDE, connect_to_orders
from tests.support.backends import Backend
from tests.support.broker import PrivateRabbit
from tests.support.mishaps import ShiftedClock
from tests.support.project import Process
from tests.support.proxy import Proxy
from tests.support.redis_groups import SentinelGroup
from tests.support.servers import PrivateMariaDB, PrivatePostgres, PrivateRedis

ROOT = Path(__file__).parents[2]
SERVERS = {
    "sqlite": None,
    "postgres": PrivatePostgres,
    "mysql": PrivateMariaDB,
    "redis": PrivateRedis,
    "sentinel": lambda addresses: SentinelGroup(3, ("--repl-diskless-sync-delay", 0)),
    "rabbitmq": PrivatePostgres,
}
SHAPES = (("--processes", "2"), ("--processes", "1", "--threads", "4"))


class Seat:
    """A place for one worker or producer. Whoever holds `busy` may harm and replace it."""

    def __init__(self, start):
        self.busy = threading.Lock()
        self.proxies = []
        self.host = None
        self._start = start
        self.process = None

    def fill(self):
        self.process = self._start(self)


class Cluster:
    """All that it starts is ended by `stack`."""

    def __init__(self, stack, folder, store, settings):
        self.folder, self._settings, self._stack = folder, settings, stack
        self._numbers = itertools.count()
        self.processes = []
        hosts = [stack.enter_context(Host()) for _ in range(settings.workers * settings.hosts)]
        addresses = ("127.0.0.1", *(host.gateway for host in hosts))
        self.server = SERVERS[store] and stack.enter_context(SERVERS[store](addresses))
        self.broker = stack.enter_context(PrivateRabbit()) if store == "rabbitmq" else None
        url = self.server.url if self.server else f"sqlite:///{folder}/jobs.db"
        self.backend = Backend(store, url, "chaos", self.broker and self.broker.url)
        has_outbox = store in ("sqlite", "redis", "sentinel")
        self.outbox = f"sqlite:///{folder}/orders.db" if has_outbox else None
        self.orders = self.outbox or url
        # An SQLite file serves one host only, and a failover's account covers one store.
        has_side = not hosts and store != "sentinel"
        self.side = Backend("sqlite", f"sqlite:///{folder}/side.db", "chaos") if has_side else None
        self.backends = [self.backend, self.side] if self.side else [self.backend]
        connections = {SIDE: self.side.url} if self.side else {}
        self.app = App(url, prefix="chaos", outbox=self.outbox, connections=connections)
        stack.callback(self.app.close)
        self.app.migrate()
        self.app.set_limit("rate", RATE)
        self.query("CREATE TABLE orders (unit varchar(100))")
        self.workers = [Seat(self._start_worker) for _ in range(settings.workers)]
        self.producers = [Seat(self._start_producer) for _ in range(settings.producers)]
        for seat, host in zip(self.workers, hosts, strict=False):
            seat.host = host
        for seat in self.producers + ([] if hosts else self.workers):
            urls = [each.url for each in (self.server, self.broker) if each and store != "sentinel"]
            latency = settings.latency / 1000 if seat in self.workers else 0.0
            seat.proxies = [stack.enter_context(Proxy(each, latency)) for each in urls]
        stack.callback(self._kill_all)

    def query(self, sql):
        with closing(connect_to_orders(self.orders)) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            rows = cursor.fetchall() if cursor.description else []
            connection.commit()
            return rows

    def _start(self, name, command, seat=None, **extra):
        environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith("JOBKEEL_")},
            **self.backend.environment,
            "JOBKEEL_APP": "tests.chaos.workload:app",
            "JOBKEEL_LEASE": str(LEASE),
            "JOBKEEL_OUTBOX": self.outbox or "",
            "JOBKEEL_KEYS": KEYS,
            "CHAOS_KEEP": str(self._settings.keep),
            "CHAOS_FOLDER": str(self.folder),
            "CHAOS_ORDERS": self.orders,
            "CHAOS_SIDE": self.side.url if self.side else "",
            **extra,
        }
        command = [sys.executable, "-m", *command]
        if seat and seat.host:
            command = [*seat.host.enter, *command]
            environment["JOBKEEL_URL"] = self.backend.url.replace("127.0.0.1", seat.host.gateway)
        elif seat:
            urls = [proxy.url for proxy in seat.proxies]
            environment.update(zip(("JOBKEEL_URL", "JOBKEEL_BROKER"), urls, strict=False))
        process = Process(command, self.folder / f"{name}.log", cwd=ROOT, env=environment)
        self.processes.append(process)
        return process

    def _start_worker(self, seat):
        position, extra = self.workers.index(seat), {}
        if self._settings.hosts and position == 0:
            extra = ShiftedClock(self.folder / "clock", 600).environment
        sabotage = self._settings.sabotage
        if sabotage and (sabotage != "renewal" or position == 0):  # a sound one must do the work
            extra |= {"JOBKEEL_APP": "tests.chaos.sabotage:app", "CHAOS_SABOTAGE": sabotage}
        command = ["jobkeel", "work", "--quiet", "--grace", "0.3", *SHAPES[position % len(SHAPES)]]
        return self._start(f"worker-{next(self._numbers)}", command, seat, **extra)

    def _start_producer(self, seat):
        settings, name = self._settings, f"producer-{next(self._numbers)}"
        rate = 1.15 * settings.jobs / settings.seconds / settings.producers  # some time is lost
        arguments = map(str, (name, settings.seed, rate, settings.round_length))
        return self._start(name, ["tests.chaos.producer", *arguments], seat)

    def start_last_worker(self):
        """One that has no schedule, so that the work comes to an end."""
        command = ["jobkeel", "work", "--quiet", "--stop-when-empty"]
        return self._start("worker-last", command, CHAOS_LAST_WORKER="1")

    def _kill_all(self):
        for process in self.processes:
            process.crash()
