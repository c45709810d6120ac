"""Telling whether two connections reach the same table, whatever their URLs say."""

from pathlib import Path
from typing import NamedTuple

from jobkeel.stores.sql.database import Session
from jobkeel.transactions.base import text

_QUERIES = {
    "postgres": (
        "SELECT extract(epoch FROM pg_postmaster_start_time())::text || current_database(), "
        "to_regclass(?::text)::oid::text"
    ),
    "mysql": (
        "SELECT SHA2(CONCAT_WS(':', @@hostname, @@port, @@datadir, DATABASE()), 256), (SELECT 1 "
        "FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?)"
    ),
}


class Whereabouts(NamedTuple):
    database: str
    table: str | None  # None if the connection does not see it


def whereabouts(session: Session, dialect: str, table: str) -> Whereabouts:
    if dialect == "sqlite":
        file = text(session.query("PRAGMA database_list")[0][2])
        return Whereabouts(file and str(Path(file).resolve()), table)
    database, found = session.query(_QUERIES[dialect], (table,))[0]
    return Whereabouts(text(database), None if found is None else text(found))
