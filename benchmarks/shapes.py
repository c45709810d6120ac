"""Jobs that look more like real ones, and several workers on one store."""

import multiprocessing
import os
import statistics
import subprocess
import time

from benchmarks import servers, stopwatch, workload
from benchmarks.bench import LAST, STORES, Bench
from benchmarks.compare import header, number, row
from benchmarks.csv_import import ROWS, write_orders

COUNTS = (1, 2, 4, 8)


def bare_pool_seconds(count):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(workload.spin, [0.2, 0.2], chunksize=1)
        began = time.perf_counter()
        pool.map(workload.spin, [0.01] * count)
        return time.perf_counter() - began


def job_shapes(backend):
    with Bench(backend) as bench:
        bench.fill("waiting", 1000)
        waiting = bench.drain(app="async_app", gated=1)
        bench.fill("computing", 1000)
        share = bare_pool_seconds(1000) / bench.drain()
        bench.fill("heavy", 2000, os.urandom(50_000).hex())
        heavy = 2000 / bench.drain()
    row(backend, f"{waiting:.2f} s", f"{share:.0%}", number(heavy))


def chain_step(backend, steps=1000, rounds=3):
    """A chain's step and a single enqueue take turns, and each time is a median."""
    step_times, enqueue_times = [], []
    with Bench(backend) as bench:
        for _ in range(rounds):
            began = time.perf_counter()
            for call in bench.calls("tiny", steps, timed=False):
                call.enqueue()
            enqueue_times.append((time.perf_counter() - began) / steps)
            bench.fill("tiny", 1)
            bench.drain()
            bench.app.chain(*bench.calls("tiny", steps)).enqueue()
            step_times.append(bench.drain(gated=1) / steps)
    step, enqueue = statistics.median(step_times), statistics.median(enqueue_times)
    row(backend, f"{step * 1000:.1f} ms", f"{enqueue * 1000:.2f} ms", f"{step / enqueue:.0f}x")


def workers(backend):
    with Bench(backend) as bench:
        row(backend, *(number(bench.rate(rounds=1, workers=n, processes=1)) for n in COUNTS))


def uneven_queues(backend, count=40_000, quiet=300):
    """One job in twenty is in one of many quiet queues, and the rest are in a busy one."""
    with Bench(backend) as bench:
        calls = bench.calls("tiny", count)
        for position in range(0, count, 20):
            calls[position] = calls[position].with_options(queue=f"q{position // 20 % quiet}")
        bench.app.enqueue_many(calls)
        row(backend, number(count / bench.drain(all_queues=True)))


def csv_files():
    path, files = servers.FOLDER / "orders.csv", 64
    write_orders(path, ROWS)
    rates = []
    for count in COUNTS:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("JOBKEEL_")}
        command = servers.module("jobkeel", "csv", "--json", "--processes", count, *[path] * files)
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=environment)
        rates.append(f"{files / (time.perf_counter() - began):.1f}")
    header("Processes", *COUNTS)
    row("csv-import, files of 150,000 rows a second, start-up included", *rates)


def end_to_end(backend, count=20_000):
    """Single enqueues while a worker runs them, from the first enqueue to the last start."""
    with Bench(backend) as bench:
        bench.fill("tiny", 2, timed=False)
        stopwatch.reset()
        with stopwatch.running([bench.command()]):
            began = stopwatch.open_gate(2)
            for call in bench.calls("tiny", count):
                call.enqueue()
            row(
                backend,
                number(count / (stopwatch.wait_for(lambda: stopwatch.slots()[LAST]) - began)),
            )


def main():
    header(
        "Store",
        "1,000 async waits of 100 ms",
        "10 ms of CPU, against a bare pool",
        "100 KB arguments, jobs/s",
    )
    for backend in STORES:
        job_shapes(backend)
    header("Store", "A chain's step", "A single enqueue", "Ratio")
    for backend in STORES:
        chain_step(backend)
    header("Workers of one child, jobs/s", *COUNTS)
    for backend in STORES:
        workers(backend)
    header("Store", "One busy queue among 300 quiet ones, jobs/s")
    for backend in STORES:
        uneven_queues(backend)
    header("Back end", "Enqueued one by one and run, jobs/s")
    for backend in (*STORES, "rabbitmq"):
        end_to_end(backend)
    csv_files()
