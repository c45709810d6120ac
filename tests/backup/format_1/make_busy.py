"""Writes busy-*.gz: each store as release 0.1 left it in the middle of its work, and a backup.

Run it by its path, with `src` and the root of a checkout of 0.1 as PYTHONPATH.
"""

import gzip
import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from jobkeel.backup.saving import save
from jobkeel.stores.protocol import FORMAT
from tests.backup.format_1.jobs import KEY
from tests.support import backends, staging
from tests.support.project import Project

HERE = Path(__file__).parent
LARGE = "x" * 6000


def fill_limits(jobs):
    app = jobs.app

    def enqueue(job, *labels, **options):
        return [job.bind(label).enqueue(id=label, **options) for label in labels]

    staging.lease(app, host="gone", length=15)
    staging.start(app, *enqueue(jobs.single, "one 0"))
    for number in range(1, 9):  # neither lanes nor priorities give the order of arrival
        job = jobs.single if number % 3 else jobs.other_single
        enqueue(job, f"one {number}", priority=number, queue=f"q{number % 2}")
    running, *_ = enqueue(jobs.wide, *(f"wide {number}" for number in range(8)))
    staging.start(app, running)
    enqueue(jobs.keyed_and_wide, "a 0")  # it holds its key, and waits far back at the wide limit
    enqueue(jobs.keyed, "a 1", "a 2")
    jobs.keyed.bind("b 0", LARGE).enqueue(priority=-1, queue="q0")  # ready, and holding its key
    enqueue(jobs.keyed, "b 1", "b 2", priority=9)
    enqueue(jobs.secret, "s 0", "s 1", "s 2")
    enqueue(jobs.paced, *(f"paced {number}" for number in range(5)))
    staging.succeed(app, enqueue(jobs.rare, "rare 0", "rare 1")[0])
    for job in (jobs.broken, jobs.mended):
        first, _ = enqueue(job, f"{job.name} 0", f"{job.name} 1")
        staging.fail(app, first)
        enqueue(job, f"{job.name} 2")
    enqueue(jobs.unique, "unique")
    enqueue(jobs.debounced, "debounced 0", "debounced 1")


def fill_workflows(jobs):
    app = jobs.app

    def work(label, padding=""):
        return jobs.work.bind(label, padding)

    def succeed(group, *numbers):
        for number in numbers:
            staging.succeed(app, group.jobs()[number], b'"OLD"')

    members = [app.chain(work(f"nested {m}0"), work(f"nested {m}1")) for m in "ab"]
    inner = app.batch([*members, work("nested c")], then=work("inner then"))
    last = app.chain(work("nested y"), app.batch([work("nested z")], finally_=work("finally")))
    succeed(app.chain(work("nested"), inner, last).enqueue(id="nested", queue="nested"), 0, 1)

    later = app.batch([work("resumed 1"), work("resumed 2")], then=work("resumed then"))
    stopped = app.chain(app.chain(work("resumed 0")), later, catch=work("catch"))
    staging.fail(app, stopped.enqueue(id="stopped", queue="stopped").jobs()[0], LARGE)

    outer = app.batch([app.batch([work(f"member {n}") for n in range(20)])], then=work("then"))
    succeed(outer.enqueue(id="outer", queue="outer"), 0)

    long = app.chain(*(work(f"long {number}") for number in range(103)))
    succeed(long.enqueue(id="long", queue="long"), *range(98))

    shared = app.chain(work("source"), app.batch([work("reader 0"), work("reader 1")]))
    source = shared.enqueue(id="shared", queue="shared").jobs()[0]
    staging.succeed(app, source, json.dumps(LARGE).encode())

    work("large", LARGE).enqueue(id="large")
    work("delayed").enqueue(id="delayed", delay=600)
    app.pause("paused")
    work("paused").enqueue(id="paused", queue="paused")


def plain(value):
    return {"bytes": bytes(value).decode()} if isinstance(value, bytes | memoryview) else value


def dump_tables(backend, connection):
    tables = {}
    with closing(connection):
        for table in ("live", "done", "labels", "cells", "tallies"):
            cursor = connection.cursor()
            cursor.execute(f"SELECT * FROM {backend.prefix}_{table}")
            names = [column[0] for column in cursor.description]
            tables[table] = [dict(zip(names, map(plain, row), strict=True)) for row in cursor]
    return tables


def dump_keys(backend):
    client, commands, base = backends.connect_redis(), [], f"{{{backend.prefix}}}:"
    for key in sorted(client.scan_iter(f"{base}*", count=10_000)):
        kind, name = client.type(key), key.decode().removeprefix(base)
        if kind == b"hash":
            command = ["HSET", *(each for pair in client.hgetall(key).items() for each in pair)]
        elif kind == b"zset":
            pairs = client.zrange(key, 0, -1, withscores=True)
            command = ["ZADD", *(each for pair in pairs for each in reversed(pair))]
        else:
            command = (
                ["SADD", *client.smembers(key)] if kind == b"set" else ["SET", client.get(key)]
            )
        values = [each.decode() if isinstance(each, bytes) else each for each in command[1:]]
        commands.append([command[0], name, *values])
    return commands


def dump(backend, folder):
    if backend.name == "redis":
        return dump_keys(backend)
    if backend.name == "postgres":
        import psycopg

        return dump_tables(backend, psycopg.connect(backend.url))
    is_sqlite = backend.name == "sqlite"
    connection = sqlite3.connect(folder / "jobs.db") if is_sqlite else backends.connect_mysql()
    return dump_tables(backend, connection)


def main():
    assert FORMAT == 1, "only the code of format 1 can write its data"
    os.environ["JOBKEEL_KEYS"] = KEY
    source = (HERE.parent / "apps" / "busy_format_1.py").read_text()
    for name in backends.STORES:
        with (
            tempfile.TemporaryDirectory() as folder,
            backends.open_backend(name, Path(folder)) as backend,
            closing(Project(Path(folder), backend)) as project,
        ):
            jobs = project.write(source.replace("from tests.support.marks import mark", ""))
            jobs.app.connection().clock = staging.StillClock(1546300800.0)
            fill_limits(jobs)
            fill_workflows(jobs)
            data = json.dumps(dump(backend, Path(folder))).encode()
            (HERE / f"busy-{name}.json.gz").write_bytes(gzip.compress(data, mtime=0))
            if name == "sqlite":
                save(jobs.app.connections(), HERE / "busy-backup.jsonl.gz")


if __name__ == "__main__":
    main()
