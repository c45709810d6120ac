"""Writing a backup."""

import os
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import Raw

from jobkeel.app import extensions
from jobkeel.backup import archive
from jobkeel.backup.archive import BackupError, Entry, FilePiece, Header, Section, Value
from jobkeel.backup.restoring import distinct_stores, refuse_if_restoring
from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import Extension
from jobkeel.model.cells import cell_value
from jobkeel.model.ids import new_id
from jobkeel.model.records import Record, decode_stored, encode_record
from jobkeel.policy.cell_kinds import KINDS
from jobkeel.stores.protocol import FORMAT
from jobkeel.transactions.targets import STORE_ID


def save(connections: list[Connection], path: Path) -> Counter[str]:
    """Put a copy at `path`, whole or not at all. Return the number of jobs by connection."""
    jobs: Counter[str] = Counter()
    sources = distinct_stores(connections)
    entries = (entry for each in sources for entry in _entries(each, jobs))
    try:
        _refuse_to_replace_other_files(path)
        descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                archive.write(file, Header(FORMAT, new_id(), time.time()), entries)
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise BackupError(f"Cannot write {path}: {cause}") from None
    return jobs


def _refuse_to_replace_other_files(path: Path) -> None:
    """A mistyped path must not overwrite another file, such as the store's own."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        if path.is_file():
            with path.open("rb") as file:
                archive.Archive(file, str(path))
            return
    except BackupError:
        pass
    raise BackupError(f"{path} exists and is not a backup. Remove it, or choose another name.")


def _entries(connection: Connection, jobs: Counter[str]) -> Iterator[Entry]:
    refuse_if_restoring(connection)
    yield Section(connection.name)
    jobs[connection.name] = 0
    owners = {kind: each for each in extensions.with_cells() for kind in each.cell_kinds}
    kinds = [*KINDS, STORE_ID, *owners]
    left_out = tuple(kind.prefix for kind in kinds if not kind.in_backup)
    with_files: list[tuple[type[Extension], Value]] = []
    # A snapshot is ordered only within each lane. A temporary database sorts it on disk.
    with closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE jobs (serial INTEGER PRIMARY KEY, body BLOB)")
        for item in connection.store.snapshot():
            if isinstance(item, Record):
                spool.execute("INSERT INTO jobs VALUES (?, ?)", (item.serial, encode_record(item)))
            elif not item.key.startswith(left_out):
                yield (cell := Value(item.key, cell_value(item, Raw), item.due))
                with_files += [
                    (e, cell) for k, e in owners.items() if cell.key.startswith(k.prefix)
                ]
        # Files may be slow to read, so they wait until the snapshot is closed.
        for owner, cell in with_files:
            yield from (FilePiece(cell.key, data) for data in owner.read_file(cell.value))
        for (body,) in spool.execute("SELECT body FROM jobs ORDER BY serial"):
            jobs[connection.name] += 1
            yield decode_stored(body, Record)
