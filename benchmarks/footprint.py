"""What jobkeel costs when it does nothing."""

import statistics
import subprocess
import sys
import time

from benchmarks import stopwatch
from benchmarks.bench import STORES, Bench
from benchmarks.compare import header, row

IDLE = 20.0


def import_milliseconds(module):
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code]))


def processor_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main():
    header("Store", "An idle worker with two children, share of a core", "PSS, MB")
    for backend in STORES:
        with Bench(backend) as bench, stopwatch.running([bench.command()]) as tree:
            time.sleep(3)
            before = processor_seconds(tree())
            time.sleep(IDLE)
            share = (processor_seconds(tree()) - before) / IDLE
            row(backend, f"{share:.2%}", f"{stopwatch.megabytes(tree()):.0f}")
    modules = ("jobkeel", "dramatiq.brokers.redis")
    rounds = [[import_milliseconds(module) for module in modules] for _ in range(11)]
    header("Import", "ms")
    for module, times in zip(modules, zip(*rounds, strict=True), strict=True):
        row(module, f"{statistics.median(times):.0f}")
