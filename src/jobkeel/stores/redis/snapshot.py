"""Reading the whole store as it stood at one instant, a few megabytes at a time.

While a snapshot is open, a script that changes a job or a cell first copies the old value to a
hash of the snapshot's, or an empty string if there was none. The reader prefers those copies.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from jobkeel.errors import StoreError, StoreUnavailable
from jobkeel.model.changes import Cell
from jobkeel.model.records import Record
from jobkeel.stores.redis.layout import SERIAL_WIDTH, load_cells, load_jobs
from jobkeel.stores.redis.server import Server

MOST_FIELDS, MOST_BYTES = 1000, 4 * 2**20  # in one reply
PATIENCE = 600  # seconds without a read, after which writers take the reader for dead


def read_snapshot(server: Server) -> Iterator[Record | Cell]:
    name = os.urandom(8).hex()
    if not server.run("snapshot", "begin", name, PATIENCE):
        yield from _read_at_once(server)
        return
    try:
        keys = list(_stamps(server, name, "cell-stamps"))
        for page, values in _read(server, name, keys, "cell-values"):
            yield from load_cells(page, values)
        serials = _stamps(server, name, "job-stamps")
        ids = sorted(serials, key=serials.__getitem__)
        del keys, serials
        for _, values in _read(server, name, ids, "job-stamps", "job-bodies"):
            yield from load_jobs(values[::2], values[1::2])
    finally:
        with suppress(StoreError):  # then a writer ends it later
            server.run("snapshot", "end", name)


def _stamps(server: Server, name: str, hash: str) -> dict[str, bytes]:
    """The fields that a hash had at the snapshot's instant. A job's comes with its serial."""
    while True:
        moves, found = server.moves, _scan_stamps(server, name, hash)
        if server.moves == moves:  # a cursor from one server would skip fields on another
            return found


def _scan_stamps(server: Server, name: str, hash: str) -> dict[str, bytes]:
    found = {}
    # The copies come last, since they make up for what changed during the first scan.
    for key in (hash, f"snapshot:{name}:{hash}"):
        cursor = None
        while cursor != b"0":
            cursor, flat = server.ask("HSCAN", server.base + key, cursor or 0, "COUNT", 5000)
            for field, stamp in zip(flat[::2], flat[1::2], strict=True):
                if stamp:
                    found[field.decode()] = stamp[:SERIAL_WIDTH]
                else:
                    found.pop(field.decode(), None)
    return found


def _read(
    server: Server, name: str, fields: list[str], *hashes: str
) -> Iterator[tuple[list[str], list[bytes]]]:
    """Pages of fields, with each field's value in each hash in turn."""
    start = 0
    while True:  # even with no fields, a read proves that the snapshot was open for the scans
        page = fields[start : start + MOST_FIELDS]
        values = server.run("snapshot", "read", name, PATIENCE, hashes, page, MOST_BYTES)
        if values is None:
            raise StoreUnavailable(
                f"The Redis store {server.description} ended a snapshot, as it was not read for "
                f"{PATIENCE // 60} minutes or the server stopped taking writes. Try again."
            )
        count = len(values) // len(hashes)
        yield page[:count], values
        start += count
        if start == len(fields):
            return


def _read_at_once(server: Server) -> Iterator[Record | Cell]:
    """For a server that takes no writes, such as a replica, and so cannot open a snapshot."""
    cells, stamps, bodies = server.whole_hashes("cell-values", "job-stamps", "job-bodies")
    while cells:
        key, value = cells.popitem()
        yield from load_cells([key.decode()], [value])
    for job_id in sorted(stamps, key=stamps.__getitem__):
        yield from load_jobs([stamps[job_id]], [bodies.pop(job_id)])
