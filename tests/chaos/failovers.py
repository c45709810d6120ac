"""Sentinel's failovers, and an account of the writes that Redis loses in each.

The dead primary's append-only file has every write that it confirmed, and a dump of the replica
has those that survive. The jobs that differ between the two are the only ones that may be missing
or run again.
"""

import re
import shutil
import time
from collections import defaultdict
from contextlib import closing
from time import monotonic

from msgspec import Raw, json

from jobkeel.model import parts
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Cell
from jobkeel.model.records import Record
from jobkeel.stores.urls import open_store
from tests.chaos.faults import NOTICED_WITHIN, Injector
from tests.chaos.terms import LEASE, RATE_WINDOW
from tests.support.redis_groups import ask
from tests.support.servers import PrivateRedis
from tests.support.waiting import wait_until

# What the checker may find of a job, or of its unit, when the job's latest changes were undone.
UNDONE = re.compile(
    r"history: |ended: \w+ \S+ is (succeeded|skipped) |unique: "
    r"|chain: \S+ (started before|was given) |batch: \S+ ran its "
)
# And when its enqueue was undone. A unit must still be whole or absent.
MISSING = re.compile(r"stored: .*(; 0 of \d+ are stored|is not stored)$")
# A permit that was given in a lost write is given again.
OVER_LIMIT = re.compile(r"(concurrency|rate): .* (at|from) (?P<time>[\d.]+)$")


def _unit_of(job):
    args = json.decode(job.args) or {}
    return args.get("label", args.get("unit", job.id)).partition("/")[0]


class FailoverInjector(Injector):
    def __init__(self, cluster, seed, only):
        super().__init__(cluster, seed, only)
        self._missing, self._undone = set(), set()  # ids of jobs, and names of their units
        self._lost_permits = []  # spans of time

    def _failover(self, chance):
        self._kill_primary("failover", lag=0)

    def _lagging_failover(self, chance):
        self._kill_primary("lagging-failover", lag=chance.uniform(0.1, 0.6))

    def _kill_primary(self, kind, lag):
        group = self._cluster.server
        with PrivateRedis() as confirmed, PrivateRedis(options=("--appendonly", "no")) as kept:
            for copy in (confirmed, kept):
                copy.kill()
            with self._outage(kind):
                old, new, began = group.primary, group.replica, monotonic()
                if lag:
                    ask(new, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
                    ask(old, "CLIENT", "KILL", "TYPE", "replica")
                    time.sleep(lag)
                old.kill()
                wait_until(lambda: ask(new, "ROLE")[3] != b"connected")
                ask(new, "SAVE")
                shutil.copy(new.folder / "dump.rdb", kept.folder)
                shutil.rmtree(confirmed.folder / "appendonlydir")
                shutil.copytree(old.folder / "appendonlydir", confirmed.folder / "appendonlydir")
                group.replace_dead_primary(old)
                group.rejoin(old)
                span = began - RATE_WINDOW, monotonic() + LEASE + NOTICED_WITHIN
            self._compare(self._jobs_of(confirmed), self._jobs_of(kept), span)

    def _jobs_of(self, copy):
        copy.start()
        with closing(open_store(f"{copy.url}?durable=false", "chaos")) as store:
            items = list(store.snapshot())
        cells = [item for item in items if isinstance(item, Cell)]
        values = {c.key: bytes(cell_value(c, Raw)) for c in cells if c.key.startswith(parts.PART)}
        return {job.id: parts.attached(job, values) for job in items if isinstance(job, Record)}

    def _compare(self, confirmed, kept, span):
        steps = defaultdict(set)  # by chain
        for job in confirmed.values():
            if job.name in ("step", "doomed"):
                steps[_unit_of(job)].add(job.id)
        for job in confirmed.values():
            if job.id in kept and kept[job.id].token == job.token:
                continue
            names = {job.id, _unit_of(job)}
            self.undone_jobs += 1
            # A later step may get the result of either run of this one.
            self._undone |= names | steps[_unit_of(job)]
            if job.id not in kept:
                self._missing |= names
            if job.name in ("limited", "throttled"):
                self._lost_permits.append(span)

    def is_excused(self, violation):
        if over := OVER_LIMIT.match(violation):
            return any(start <= float(over["time"]) <= end for start, end in self._lost_permits)
        words = set(re.split(r"[\s,;]+", violation))
        if MISSING.match(violation):
            return bool(words & self._missing)
        return bool(UNDONE.match(violation) and words & self._undone)
