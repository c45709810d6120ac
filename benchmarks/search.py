"""Fills a store with jobs, then times searches that must go through all of them.

    python -m benchmarks.search sqlite:////tmp/search.db [--jobs 1000000] [--unfinished 0.05]

It keeps its data under the prefix `search`, and adds only the jobs that are missing.
"""

import argparse
import sys
import time
from functools import partial

from msgspec import Raw

from jobkeel import App
from jobkeel.model.ids import new_ids
from jobkeel.model.records import Attempt, Ending, ErrorRecord, Record, State
from jobkeel.policy import lifecycle

CHUNK = 2000
SEARCHES = (  # each with the number of its matches
    ({"args": {"order": 4711}}, 1),
    ({"context": {"tenant": -1}}, 0),
    ({"correlation_id": "request-4711"}, 1),
    ({"text": "Customer4711@example.com"}, 1),
    ({"text": "order 4749 is gone"}, 1),
    ({"text": "Привет"}, 0),
)


def add_jobs(unit, numbers, first_unfinished):
    """There are 20 names and 10,000 tenants. One job in 50 has failed."""
    ids = new_ids()
    for number in numbers:
        args = Raw(b'{"order":%d,"to":"customer%d@example.com"}' % (number, number))
        draft = Record(next(ids), f"shop.job{number % 20}", args, "order,to", keep=365 * 86400)
        draft.context = Raw(b'{"tenant":%d}' % (number % 10_000))
        draft.correlation_id = f"request-{number}"
        job = unit.add(draft)
        if number >= first_unfinished:
            lifecycle.admit(unit, job)
            continue
        error = ErrorRecord("ValueError", f"order {number} is gone") if number % 50 == 49 else None
        ending = Ending.FAILED if error else Ending.SUCCEEDED
        job.runs, job.attempts = 1, (Attempt(1, ending, "w", unit.now - 1, unit.now, error),)
        lifecycle.finish(unit, job, State.FAILED if error else State.SUCCEEDED, error)


def fill(app, total, unfinished):
    connection, first = app.connection(), total * (1 - unfinished)
    for start in range(sum(app.counts().values()), total, CHUNK):
        numbers = range(start, min(start + CHUNK, total))
        connection.transact(partial(add_jobs, numbers=numbers, first_unfinished=first))
        if start % (25 * CHUNK) == 0:
            connection.store.tidy()
    connection.store.tidy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--jobs", type=int, default=1_000_000, help="at least 10,000")
    parser.add_argument("--unfinished", type=float, default=0.05, help="their share, up to 0.5")
    parser.add_argument("--limit", type=float, default=5, help="seconds")
    parser.add_argument("--only-fill", action="store_true")
    arguments = parser.parse_args()
    app, slow = App(arguments.url, prefix="search"), 0
    app.migrate()
    fill(app, arguments.jobs, arguments.unfinished)
    print(f"{sum(app.counts().values()):,} jobs in {app.connection().store.description}")
    for filters, expected in () if arguments.only_fill else SEARCHES:
        began = time.perf_counter()
        found = app.jobs(**filters)
        took = time.perf_counter() - began
        if len(found) != expected:
            sys.exit(f"{filters} found {len(found)} jobs, not {expected}")
        slow += took > arguments.limit
        print(f"{took:6.2f} s  {filters}{'  SLOW' * (took > arguments.limit)}", flush=True)
    sys.exit(f"{slow} took over {arguments.limit:g} s" if slow else 0)


if __name__ == "__main__":
    main()
