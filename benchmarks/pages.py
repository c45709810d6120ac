"""Fills a store with jobs, then times every page and listing of `jobkeel serve`.

    python benchmarks/pages.py sqlite:////tmp/pages.db [--jobs 1000000] [--unfinished 0.05]
        [--failed 0.02]

It keeps its data under the prefix `pages`, and fills only a store that has none.
"""

import argparse
import random
import statistics
import sys
import threading
import time
from functools import partial

import httpx
from msgspec import Raw

from jobkeel import App
from jobkeel.model.ids import new_ids
from jobkeel.model.records import Attempt, Ending, ErrorRecord, Place, Record, State
from jobkeel.policy import groups, lifecycle, rollups
from jobkeel.policy.propagation import propagate
from jobkeel.web import create_app, server

CHUNK = 2000
NAMES = [f"shop.job{number}" for number in range(20)]
QUEUES = ["default", "mail", "media", "reports", "payments"]
TRACEBACK = '  File "shop/jobs.py", line 10, in charge\n    gateway.charge(order)\n' * 10
BATCH = "large"


def add_jobs(unit, numbers, total, unfinished, failing):
    """The oldest job has a name and a queue of its own. A tenth are in a batch."""
    ids, key = new_ids(), groups.BATCH + BATCH
    if groups.look(unit, key) is None:
        unit.save_cell(key, groups.Batch(created=unit.now, started=True, name="Large"))
    for number in numbers:
        name, queue = (NAMES[number % 20], QUEUES[number % 5]) if number else ("rare", "rare")
        draft = Record(next(ids), name, Raw(b'{"order":%d}' % number), "order", queue)
        draft.tags = ("common",) if number % 10 == 1 else () if number else ("rare",)
        draft.places = (Place(key),) if number % 10 == 2 else ()
        draft.keep = 365 * 86400
        job = unit.add(draft)
        groups.count(unit, job, pending=+1, ended=0)
        if number >= total * (1 - unfinished):
            lifecycle.admit(unit, job)
            continue
        failed, message = (
            number * 49 % 101 < failing * 101,
            f"HTTP {400 + number % 7} for order {number}",
        )
        error = ErrorRecord("ValueError", message, TRACEBACK) if failed else None
        ending = Ending.FAILED if failed else Ending.SUCCEEDED
        job.runs, job.attempts = 1, (Attempt(1, ending, "w", unit.now - 1, unit.now, error),)
        lifecycle.finish(unit, job, State.FAILED if failed else State.SUCCEEDED, error)
    propagate(unit)


def add_history(unit, period):
    rollup = rollups.Rollup()
    for number, name in enumerate(NAMES):
        run_counts = rollup.run_counts(QUEUES[number % 5], name)
        run_counts.endings = {Ending.SUCCEEDED: 490, Ending.FAILED: 10}
        for _ in range(500):
            run_counts.wait.observe(random.lognormvariate(-2, 1))
            run_counts.run.observe(random.lognormvariate(-1, 1))
    for start in period.starts(unit.now):
        unit.save_cell(period.key(start), rollup, start + period.step * (period.slots + 1))


def fill(app, total, unfinished, failing):
    connection = app.connection()
    add = partial(add_jobs, total=total, unfinished=unfinished, failing=failing)
    for start in range(0, 0 if app.jobs(limit=1) else total, CHUNK):
        numbers = range(start, min(start + CHUNK, total))
        connection.transact(partial(add, numbers=numbers))
        if start % (25 * CHUNK) == 0:
            connection.store.tidy()
    connection.store.tidy()
    for period in rollups.PERIODS.values():
        connection.transact(partial(add_history, period=period))


def paths(app):
    oldest = app.jobs(tag="rare", limit=1)[0]
    failed = app.jobs(state="failed", limit=1)[0]
    middle = (oldest.record.serial + app.jobs(limit=1)[0].record.serial) // 2
    filters = [
        *(f"state={state}" for state in State),
        *(f"{kind}={value}" for kind in ("name", "queue", "tag") for value in ("rare", "absent")),
        *("name=shop.job3", "queue=mail", "tag=common", "tag=common&state=failed"),
        f"cursor={middle}",
    ]
    shared = ["jobs", *(f"jobs?{each}" for each in filters), f"jobs/{oldest.id}", "batches"]
    shared += [f"batches/{BATCH}", "queues", "workers", "schedules"]
    return [
        "/",
        *(f"/?period={period}" for period in rollups.PERIODS),
        *(f"/{path}" for path in shared),
        *(f"/jobs?q={text}" for text in ("job1", "rare", "absent", oldest.id[:8], oldest.id)),
        *("/failed", "/failed?start=100", f"/failed?group={failed.record.failure_group}"),
        *(f"/batches/{BATCH}?state=failed", "/csv", "/metrics", "/limits", "/schedules/stored"),
        *(f"/api/v1/{path}" for path in shared),
    ]


def timed(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--unfinished", type=float, default=0.05, help="their share, up to 1")
    parser.add_argument("--failed", type=float, default=0.02, help="their share of the finished")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--limit", type=float, default=300, help="milliseconds")
    arguments = parser.parse_args()
    app = App(arguments.url, prefix="pages")
    app.migrate()
    fill(app, arguments.jobs, arguments.unfinished, arguments.failed)
    for name in NAMES:
        app.job(lambda order: None, name=name)
    listener = server.listen("127.0.0.1", 0)
    web = server.server(create_app(app, token="benchmark"))
    threading.Thread(target=web.run, args=([listener],), daemon=True).start()
    headers, slow = {"Authorization": "Bearer benchmark"}, 0
    print(f"{sum(app.counts().values()):,} jobs in {app.connection().store.description}")
    print(f"{'first ms':>9} {'median ms':>10}")
    with httpx.Client(base_url=server.address(listener), headers=headers, timeout=120) as client:
        for path in paths(app):
            first, *rest = (timed(client, path) for _ in range(1 + arguments.repeat))
            is_slow = (median := statistics.median(rest)) > arguments.limit
            slow += is_slow
            print(f"{first:9.0f} {median:10.0f}  {path}{'  SLOW' * is_slow}")
    sys.exit(f"{slow} took over {arguments.limit:g} ms" if slow else 0)


if __name__ == "__main__":
    main()
