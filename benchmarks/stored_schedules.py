"""What idle stored schedules cost a worker, and how soon many that tick together are enqueued.

    python -m benchmarks.stored_schedules sqlite:////tmp/schedules.db [--idle 100000] [--due 10000]

It needs an empty store under the prefix `schedules`. The ticks' jobs go to a queue that the worker
does not serve, so the wait of the other jobs shows the cost of firing alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from functools import partial

from msgspec import Raw, json

from benchmarks import servers
from jobkeel import App
from jobkeel.model.plans import ScheduleChange, Timing
from jobkeel.policy import stored_schedules

CHUNK = 2000
ZONES = ("UTC", "Europe/Madrid", "Asia/Tokyo", "America/Lima")
app = App(prefix="schedules")


@app.job(name="report", queue="reports")
def report(customer: int) -> None: ...


@app.job(name="probe")
def probe() -> float:
    return time.time()


def fill(connection, group, count, first_tick):
    """Write what `save_schedule` would, many in a commit."""

    def save(unit, numbers):
        for number in numbers:
            unit.expect_new_cell(stored_schedules.key_of(f"{group}:{number}"))
        unit.load_cells(stored_schedules.deletion_key(f"{group}:{n}") for n in numbers)
        for number in numbers:
            work = Raw(json.encode(app.producer.prepare([report.bind(number)], {})[1].plans[0]))
            timing = Timing("0 9 1 1 *", ZONES[number % len(ZONES)], "latest")
            change = ScheduleChange(
                f"{group}:{number}", unit.now, timing, "report", work, first_tick
            )
            stored_schedules.apply(unit, change)

    for start in range(0, count, CHUNK):
        connection.transact(partial(save, numbers=range(start, min(start + CHUNK, count))))


def probe_wait():
    began = time.time()
    return probe.enqueue().result(60) - began


def cpu_seconds(pid):
    """Linux only."""
    with open(f"/proc/{pid}/stat") as file:  # noqa: PTH123
        fields = file.read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle_share(pid, seconds):
    time.sleep(1)
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds


def shown(waits):
    return f"median {statistics.median(waits) * 1000:.0f} ms, longest {max(waits) * 1000:.0f} ms"


def measure(worker, arguments):
    connection = app.connection()
    probe_wait()
    usual = [probe_wait() for _ in range(20)]
    print(f"Idle, with no schedule: {idle_share(worker.pid, arguments.watch):.1%} of a core")
    fill(connection, "idle", arguments.idle, connection.clock.now() + 86400)
    print(f"With {arguments.idle:,}: {idle_share(worker.pid, arguments.watch):.1%}", flush=True)

    tick = connection.clock.now() + 2 + arguments.due / 4000
    fill(connection, "due", arguments.due, tick)
    if (left := tick - connection.clock.now()) < 0:
        sys.exit("Their tick came before they were all saved")
    time.sleep(left)
    waits = []
    while connection.store.due_cells(tick, 1, [stored_schedules.STORED]) or not waits:
        waits.append(probe_wait())
        time.sleep(0.05)
    took = connection.clock.now() - tick
    if (count := sum(app.queues()["reports"].values())) != arguments.due:
        sys.exit(f"{count:,} jobs were enqueued, not {arguments.due:,}")
    print(f"{count:,} that tick together are enqueued in {took:.2f} s")
    print(f"Other jobs' wait: usually {shown(usual)}; meanwhile {shown(waits)}")
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--idle", type=int, default=100_000)
    parser.add_argument("--due", type=int, default=10_000)
    parser.add_argument("--watch", type=float, default=10, help="seconds for each idle figure")
    parser.add_argument("--limit", type=float, default=5, help="seconds")
    arguments = parser.parse_args()
    app.targets["default"] = arguments.url
    app.migrate()
    if app.stored_schedules(limit=1):
        sys.exit("The store has schedules from an earlier run. Empty it first")
    settings = {"JOBKEEL_URL": arguments.url, "JOBKEEL_APP": "benchmarks.stored_schedules:app"}
    command = servers.module("jobkeel", "work", "--quiet", "--processes", 1, "--queue", "default")
    with subprocess.Popen(command, env=os.environ | settings) as worker:
        try:
            took = measure(worker, arguments)
        finally:
            worker.terminate()
    sys.exit(f"That is over {arguments.limit:g} s" if took > arguments.limit else 0)


if __name__ == "__main__":
    main()
