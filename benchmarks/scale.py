"""Whether a drain slows down as the store fills, or while a transaction stays open."""

import statistics
import time

import psycopg

from benchmarks import servers, stopwatch
from benchmarks.bench import STORES, Bench
from benchmarks.compare import header, number, row

MILLION, MANY = 1_000_000, 100_000


def full_stores(backend):
    rates, memory = {}, []

    def sample(tree):
        memory.append(stopwatch.megabytes(tree()))
        time.sleep(1)

    with Bench(backend) as bench:
        small = bench.rate()
        batches = []
        for _ in range(3):
            bench.app.batch(bench.calls("tiny", MANY)).enqueue()
            batches.append(MANY / bench.drain())
        rates["batch"] = statistics.median(batches)
    with Bench(backend) as bench:
        bench.fill("parked", MANY, timed=False)
        rates["parked"] = bench.rate()
    with Bench(backend) as bench:
        bench.fill("tiny", MILLION)
        rates["ready"] = MILLION / bench.drain(meanwhile=sample)
        rates["finished"] = bench.rate()
    with Bench(backend) as bench:
        bench.fill("tiny", MILLION, timed=False, delay=86400)
        rates["delayed"] = bench.rate()
    third = len(memory) // 3
    early, late = max(memory[:third]), max(memory[-third:])
    ratios = [f"{rate / small:.2f}x" for rate in rates.values()]
    row(backend, number(small), *ratios, f"{early:.0f}, {late:.0f}")


def long_transaction():
    header("PostgreSQL", "Jobs so far", "Drain of 50,000 jobs", "Against before")
    with Bench("postgres") as bench:
        before, jobs = bench.rate(50_000), 0
        row("before", "", number(before), "")
        with psycopg.connect(servers.POSTGRES) as holder:
            holder.execute("SELECT pg_current_xact_id()")
            opened, shown = time.monotonic(), 0
            while shown < 120:
                rate, jobs = bench.rate(50_000, rounds=1), jobs + 50_000
                if (age := time.monotonic() - opened) > shown + 30:
                    shown += 30
                    row(f"open for {age:.0f} s", f"{jobs:,}", number(rate), f"{rate / before:.2f}x")
        closed = time.monotonic()
        for _ in range(2):
            rate = bench.rate(50_000)
            age = time.monotonic() - closed
            row(f"{age:.0f} s after", "", number(rate), f"{rate / before:.2f}x")


def main():
    header(
        "Store",
        "100,000 jobs, jobs/s",
        "as one batch",
        "beside 100,000 parked",
        "1,000,000 ready",
        "beside 1,000,000 finished",
        "beside 1,000,000 delayed",
        "Peak PSS early and late in the million, MB",
    )
    for backend in STORES:
        full_stores(backend)
    if "postgres" in STORES:
        long_transaction()
