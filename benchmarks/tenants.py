"""Fairness: the rate of 10 ms jobs among many tenants, and a newcomer's wait behind a backlog.

Usage: python -m benchmarks.tenants [rate|newcomer|shared]... [--scale 0.1]

`shared` puts all tenants behind one limit. It runs only when it is named.
"""

import argparse
import os
import statistics
import time
from contextlib import contextmanager

from benchmarks import stopwatch, tenants_workload
from benchmarks.bench import Bench
from benchmarks.compare import header, number, row

STORES = os.environ.get("BENCH_STORES", "sqlite").split(",")  # each takes about 40 s
PROCESSES, PERMITS = 4, 3
WARM_UP, SECONDS = 2, 5
NEWCOMERS = 15


class TenantsBench(Bench):
    define = staticmethod(tenants_workload.define)
    module = "benchmarks.tenants_workload"

    def fill_for(self, name, tenants):
        job = self.app.registry[name]
        for first in range(0, len(tenants), 1000):
            self.app.enqueue_many(job.bind(0, each) for each in tenants[first : first + 1000])

    @contextmanager
    def working(self):
        stopwatch.reset()
        with stopwatch.running([self.command(PROCESSES)]):
            stopwatch.open_gate(1)
            time.sleep(WARM_UP)
            yield


def jobs_per_second(backend, name, tenants):
    """Each tenant has two jobs, or enough to outlast the measurement."""
    most = 100 * PROCESSES * (WARM_UP + SECONDS + 2)
    with TenantsBench(backend) as bench:
        bench.fill_for(name, [n % tenants for n in range(max(2 * tenants, most))])
        with bench.working():
            before, began = bench.app.counts()["succeeded"], time.monotonic()
            time.sleep(SECONDS)
            return (bench.app.counts()["succeeded"] - before) / (time.monotonic() - began)


def rate(scaled):
    tenants = scaled(10_000)
    header("Store", "Tenants", "Plain, jobs/s", "Fair, jobs/s", "Ratio")
    for backend in STORES:
        plain, fair = (jobs_per_second(backend, name, tenants) for name in ("plain", "fair"))
        row(backend, f"{tenants:,}", number(plain), number(fair), f"{fair / plain:.2f}x")


def shared(scaled):
    header("Store", "Tenants", f"Behind a limit of {PERMITS}, jobs/s")
    for backend in STORES:
        for tenants in (1, scaled(1000), scaled(10_000)):
            row(backend, f"{tenants:,}", number(jobs_per_second(backend, "limited", tenants)))


def newcomer(scaled):
    backlog = max(scaled(50_000), 5000)
    header("Store", "One tenant's backlog", "A newcomer waits, median ms", "Longest, ms")
    for backend in STORES:
        with TenantsBench(backend) as bench:
            bench.fill_for("fair", [0] * backlog)
            with bench.working():
                waits = [_wait_of(bench, tenant) for tenant in range(1, NEWCOMERS + 1)]
        row(backend, f"{backlog:,}", number(statistics.median(waits)), number(max(waits)))


def _wait_of(bench, tenant):
    began = time.monotonic()
    bench.app.registry["fair"].enqueue(tenant, tenant)
    return 1000 * (stopwatch.wait_for(lambda: stopwatch.slots()[tenant]) - began)


PARTS = {part.__name__: part for part in (rate, newcomer, shared)}


def main(parts=(), scale=1.0):
    for name in parts or ("rate", "newcomer"):
        PARTS[name](lambda size: max(2, round(size * scale)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)!r}. Use {', '.join(PARTS)}")
    main(options.parts, options.scale)
