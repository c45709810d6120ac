"""The checks that differ from one kind of store to the next."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jobkeel import system
from jobkeel.doctor.findings import Finding
from jobkeel.stores.protocol import Store
from jobkeel.stores.sql.database import Database
from jobkeel.stores.sql.store import SqlStore
from jobkeel.wording import command

NETWORK_FILE_SYSTEM = re.compile(
    r"nfs\d*|cifs|smb\w*|9p|afs|ceph|lustre|gfs2|ocfs2|vboxsf|davfs"
    r"|fuse\.(sshfs|glusterfs|ceph.*|s3fs|gcsfuse|rclone|juicefs)"
)
LARGEST_WAL = 256 * 2**20
NEARLY_FULL = 0.9
# The session and the age of each open transaction that keeps old rows from being removed
OPEN_TRANSACTIONS = {
    "postgres": (
        "SELECT pid, extract(epoch FROM clock_timestamp() - xact_start)::float8 "
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
        "AND backend_type = 'client backend' AND xact_start IS NOT NULL "
        "AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) ORDER BY xact_start"
    ),
    "mysql": (
        "SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, NOW()) "
        "FROM information_schema.innodb_trx WHERE trx_mysql_thread_id > 0 ORDER BY trx_started"
    ),
}
# The settings that let a crash undo commits
LAX_SETTINGS = {
    "postgres": (
        "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') "
        "AND setting = 'off'"
    ),
    "mysql": (
        "SELECT 'innodb_flush_log_at_trx_commit' FROM DUAL "
        "WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)"
    ),
}


def _sqlite_file(store: Store) -> Path | None:
    return getattr(store.database, "path", None) if isinstance(store, SqlStore) else None


def file_system(store: Store) -> Iterator[Finding]:
    if (path := _sqlite_file(store)) and (kind := system.file_system_type(path)):
        if NETWORK_FILE_SYSTEM.fullmatch(kind):
            cure = "Move it to a local disk, or use PostgreSQL."
            message = f"{path} is on a network file system ({kind}), which can corrupt it. {cure}"
            yield Finding("file system", "trouble", message)
        else:
            yield Finding("file system", "ok", f"The file is on {kind}.")


def examine(store: Store, long_transaction: float) -> Iterator[Finding]:
    if path := _sqlite_file(store):
        yield _write_ahead_log(path)
    elif isinstance(store, SqlStore) and store.database.dialect in OPEN_TRANSACTIONS:
        yield from _database_server(store.database, long_transaction)
    elif server := getattr(store, "server", None):
        yield from list(_redis(server)) or [Finding("redis", "ok", "Its settings keep jobs safe.")]


def _write_ahead_log(path: Path) -> Finding:
    """SQLite does not list its readers, but a long-lived one makes this file grow."""
    try:
        size = Path(f"{path}-wal").stat().st_size
    except FileNotFoundError:
        size = 0
    if size <= LARGEST_WAL:
        return Finding("transactions", "ok", "No reader is holding up the write-ahead log.")
    message = f"The write-ahead log has grown to {size >> 20:,} MiB, so a long transaction is open."
    return Finding("transactions", "trouble", f"{message} Close the program that reads the file.")


def _database_server(database: Database, long_transaction: float) -> Iterator[Finding]:
    with database.reading() as session:
        lax = session.query(LAX_SETTINGS[database.dialect])
    for (name,) in lax:
        message = f"The server's {name} setting lets a crash lose jobs. Put it back to its default."
        yield Finding("durability", "warning", message)
    with database.reading() as session:
        rows = session.query(OPEN_TRANSACTIONS[database.dialect])
    if old := [f"session {who} ({age:,.0f} s)" for who, age in rows if age >= long_transaction]:
        effect = "Claims slow down until it ends, as old rows cannot be removed."
        message = f"A long transaction is open: {', '.join(old[:20])}. {effect}"
        yield Finding("transactions", "trouble", message)
    else:
        yield Finding("transactions", "ok", f"None has been open for {long_transaction:g} s.")


def _redis(server: Any) -> Iterator[Finding]:
    """Lesser risks. The store itself already refuses a server that may evict jobs."""
    info = dict(re.findall(r"(\w+):(\S*)", server.ask("INFO").decode(errors="replace")))
    if info.get("connected_slaves", "0") == "0":
        if info.get("aof_enabled") != "1":
            cure = "Set appendonly yes, or bring up a replica."
            message = f"It has neither AOF nor a replica, so a crash loses jobs. {cure}"
            yield Finding("redis", "warning", message)
        elif server.address.way == "sentinel":
            message = "It has no replica, so Sentinel cannot replace it. Bring one up."
            yield Finding("redis", "warning", message)
    if info.get("aof_last_write_status", "ok") != "ok":
        yield Finding("redis", "trouble", "It cannot write its append-only file. Check its disk.")
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if most and used > NEARLY_FULL * most:
        cure = f"Raise it, or run: {command('prune')}"
        yield Finding("redis", "trouble", f"It uses {used / most:.0%} of its maxmemory. {cure}")
