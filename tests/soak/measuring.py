"""One sample of the processes and of the store."""

import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from jobkeel.model.records import Record, encode_record
from jobkeel.policy import groups, rollups, submission
from tests.chaos.terms import connect_to_orders

# Cells that are meant to outlast a soak, whatever the jobs' `keep`, and the most hours for each.
REMEMBERED = {
    "workflows": ((groups.CHAIN, groups.BATCH), 72),
    "signal keys": ((submission.ONCE,), 24),
    "roll-ups": ((rollups.ROLLUP,), 30 * 24),
}
PART_OF_WORKFLOW = re.compile(r"(?:steps|callbacks):((?:chain|batch):[^:]+)")
# The room that a store may take for such a cell: its indexes, and pages that are partly empty.
ROOM_FOR_BYTE, ROOM_FOR_CELL = 2, 300
ROWS_FOR_STEP, ENTRIES_FOR_STEP = 2, 5  # a record and a label; on Redis also a stamp and two sets


def processes(cluster):
    """The mean of each kind, as a worker may start a child late, when it first needs it."""
    supervisors = [psutil.Process(seat.process.pid) for seat in cluster.workers]
    roles = {
        "supervisor": supervisors,
        "child": [child for each in supervisors for child in each.children()],
        "producer": [psutil.Process(seat.process.pid) for seat in cluster.producers],
    }
    sample = Counter({"child processes": len(roles["child"])})
    for role, members in roles.items():
        for process in members:
            with suppress(psutil.NoSuchProcess):
                sample[f"{role} MB"] += process.memory_info().rss / 2**20 / len(members)
                sample[f"{role} files"] += process.num_fds() / len(members)
                sample[f"{role} threads"] += process.num_threads() / len(members)
    return sample, {child.pid for child in roles["child"]}


def _remembered_as(cell, cells, now):
    """A cell counts only if a timer will delete it in time. Otherwise it is a leak."""
    if part := PART_OF_WORKFLOW.match(cell.key):
        cell = cells.get(part[1], cell)
    for name, (prefixes, hours) in REMEMBERED.items():
        is_in_time = cell.due is not None and now - 60 < cell.due <= now + hours * 3600 + 60
        if is_in_time and cell.key.startswith(prefixes):
            return name
    return None


def contents(items, now):
    """What must level off, and apart from it what is remembered."""
    sample, remembered = Counter(), Counter()
    cells = {item.key: item for item in items if not isinstance(item, Record)}
    for job in (item for item in items if isinstance(item, Record)):
        size, chain = len(encode_record(job)) / 1024, cells.get(job.abandoned_by)
        if chain and _remembered_as(chain, cells, now):  # a step that a stopped chain skipped
            remembered.update({"skipped steps": 1, "workflows KB": size, "KB": size})
            continue
        sample["unfinished jobs"] += job.finished is None  # these grow if the machine is too busy
        sample.update({"jobs": 1, "data KB": size})
    for cell in cells.values():
        size = (len(cell.key) + len(cell.value)) / 1024
        if name := _remembered_as(cell, cells, now):
            remembered.update({f"{name} cells": 1, f"{name} KB": size, "cells": 1, "KB": size})
        else:
            sample.update({"cells": 1, f"{cell.key.partition(':')[0]} cells": 1, "data KB": size})
    return sample, remembered


def store(cluster):
    opened = cluster.app.connection().store
    sample, remembered = contents(list(opened.snapshot()), opened.now())
    is_redis = cluster.backend.url.startswith("redis")
    sample["rows"], size = _redis_size(cluster.server) if is_redis else _sql_size(cluster.backend)
    sample["rows"] -= remembered["skipped steps"] * (
        ENTRIES_FOR_STEP if is_redis else ROWS_FOR_STEP
    )
    remembered["store KB"] = size / 1024
    room = ROOM_FOR_BYTE * remembered["KB"] + ROOM_FOR_CELL * remembered["cells"] / 1024
    sample["other store KB"] = size / 1024 - room
    return sample, remembered


def _redis_size(server):
    """The entries of all keys but those that hold cells, and the memory that the data takes."""
    counters = {b"hash": "HLEN", b"zset": "ZCARD", b"set": "SCARD", b"list": "LLEN"}
    with server.client() as client:
        keys = {
            key for key in client.scan_iter(count=1000) if not re.search(rb":(cell-|dues:)", key)
        }
        with client.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.type(key)
            for key, kind in zip(keys, pipeline.execute(), strict=True):
                pipeline.execute_command(counters.get(kind, "EXISTS"), key)
            return sum(pipeline.execute()), client.info("memory")["used_memory_dataset"]


def _sql_size(backend):
    """The rows of all tables but that of cells, and the bytes that the tables take on disk."""
    like, scheme = f"LIKE '{backend.prefix}%'", backend.url.partition(":")[0]
    tables = {
        "sqlite": f"SELECT name, 0 FROM sqlite_master WHERE type = 'table' AND name {like}",
        "postgresql": "SELECT tablename, pg_total_relation_size(tablename::text) FROM pg_tables "
        f"WHERE tablename {like}",
        "mysql": "SELECT SUBSTRING_INDEX(name, '/', -1), file_size "
        "FROM information_schema.innodb_sys_tablespaces "
        f"WHERE SUBSTRING_INDEX(name, '/', -1) {like}",
    }
    with closing(connect_to_orders(backend.url)) as connection:
        cursor, rows = connection.cursor(), 0
        cursor.execute(tables[scheme])
        sizes = dict(cursor.fetchall())
        for table in sizes.keys() - {f"{backend.prefix}_cell_values"}:
            cursor.execute(f"SELECT COUNT(*) FROM {table}")
            rows += cursor.fetchall()[0][0]
    if scheme == "sqlite":
        file = Path(backend.url.removeprefix("sqlite:///"))
        return rows, sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*"))
    return rows, sum(sizes.values())
