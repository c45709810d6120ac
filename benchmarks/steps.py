"""Durable steps: their rate beside peers, sleeping jobs, a wide gather, and a very long job.

Usage: python -m benchmarks.steps [peers|sleepers|gather|growth]... [--scale 0.1]
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import contextmanager

from benchmarks import servers, steps_workload, stopwatch
from benchmarks.bench import Bench
from benchmarks.compare import header, number, row
from benchmarks.step_peers import marks

# The parts after `peers` take about a minute for each store.
STORES = os.environ.get("BENCH_STORES", "sqlite").split(",")
PEERS = {"postgres": "absurd", "sqlite": "dbos"}
IDLE_SECONDS = 10


class StepsBench(Bench):
    define = staticmethod(steps_workload.define)
    module = "benchmarks.steps_workload"

    @contextmanager
    def working(self, processes=2):
        with stopwatch.running([self.command(processes)]) as tree:
            yield tree

    def wait_until_waiting(self, handle):
        stopwatch.wait_for(lambda: handle.info().state == "waiting", timeout=600, pause=0.1)


def own_seconds(backend, jobs, steps):
    with StepsBench(backend) as bench:
        bench.app.enqueue_many(bench.app.registry["flow"].bind(n, steps) for n in range(jobs))
        with bench.working():
            return marks.seconds_for(jobs)


def peer_seconds(backend, jobs, steps):
    servers.wipe(backend)
    os.environ["BENCH_URL"] = servers.URLS[backend]
    start = f"from benchmarks.step_peers.{PEERS[backend]}_peer import fill, work; "
    subprocess.run([sys.executable, "-c", f"{start}fill({jobs}, {steps})"], check=True)
    with stopwatch.running([[sys.executable, "-c", f"{start}work()"]] * 2):
        return marks.seconds_for(jobs)


def peers(scaled):
    """Two processes run jobs of empty steps. Each step is saved before the next begins."""
    header("Store", "Shape", "jobkeel, steps/s", "Peer", "Its steps/s", "Ratio")
    for backend, peer in PEERS.items():
        for jobs, steps in ((scaled(1000), 10), (1, scaled(2000))):
            rates = []
            for seconds in (own_seconds, peer_seconds):
                stopwatch.reset()
                rates.append(jobs * steps / seconds(backend, jobs, steps))
            own, other = rates
            shape = f"{jobs:,} x {steps:,} steps"
            row(backend, shape, number(own), peer, number(other), f"{own / other:.1f}x")
        servers.wipe(backend)


def idle_cpu(bench):
    """The percentage of one core that a worker takes while it has nothing to run."""

    def used(processes):
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    with bench.working() as tree:
        time.sleep(3)  # it starts up
        processes = tree()
        before = used(processes)
        time.sleep(IDLE_SECONDS)
        return 100 * (used(processes) - before) / IDLE_SECONDS


def sleepers(scaled):
    count = scaled(100_000)
    header("Store", "Sleeping jobs", "Idle worker, % of a core", "Plain drain, jobs/s", "Ratio")
    for backend in STORES:
        with StepsBench(backend) as bench:
            idle, plain = idle_cpu(bench), bench.rate(scaled(50_000))
            row(backend, 0, f"{idle:.1f}", number(plain), "")
        with StepsBench(backend) as bench:
            calls = [bench.app.registry["sleeper"].bind()] * count
            for first in range(0, count, 1000):
                bench.app.enqueue_many(calls[first : first + 1000])
            with bench.working():
                stopwatch.wait_for(bench.is_drained, timeout=600, pause=0.5)
            assert bench.app.counts()["waiting"] == count
            idle, rate = idle_cpu(bench), bench.rate(scaled(50_000))
            row(backend, f"{count:,}", f"{idle:.1f}", number(rate), f"{rate / plain:.2f}x")


def gather(scaled):
    count = scaled(10_000)
    header("Store", "Children", "Times that the parent resumed", "Seconds")
    for backend in STORES:
        with StepsBench(backend) as bench, bench.working():
            handle = bench.app.registry["fan_out"].enqueue(count)
            assert handle.result(600) == count * (count - 1)
            runs = handle.info().attempts
            took = (runs[-1].finished - runs[0].started).total_seconds()
            row(backend, f"{count:,}", len(runs) - 1, f"{took:.1f}")


def growth(scaled):
    header("Store", "Steps", "Saving, µs a step", "Replay, µs a step", "Replay, bytes a step")
    for backend in STORES:
        for steps in (scaled(10_000), scaled(100_000)):
            with StepsBench(backend) as bench:
                handle = bench.app.registry["growing"].enqueue(steps)
                with bench.working(1):
                    bench.wait_until_waiting(handle)
                handle.signal("replay")
                with bench.working(1):  # a new process, which has only the replay in memory
                    saving, replay, megabytes = handle.result(600)
            each = (saving * 1e6, replay * 1e6, megabytes * 2**20)
            row(backend, f"{steps:,}", *(number(total / steps) for total in each))


PARTS = {part.__name__: part for part in (peers, sleepers, gather, growth)}


def main(parts=(), scale=1.0):
    for name in parts or PARTS:
        PARTS[name](lambda size: max(2, round(size * scale)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)!r}. Use {', '.join(PARTS)}")
    main(options.parts, options.scale)
