"""Numbered migrations, and the check that the tables are the ones this code expects."""

from contextlib import suppress
from pathlib import Path

from jobkeel.errors import Conflict, SchemaError, StoreUnavailable
from jobkeel.stores.protocol import FORMAT
from jobkeel.stores.sql.database import Database, Session
from jobkeel.wording import command

MIGRATIONS = Path(__file__).with_name("migrations")
TRIES = 3


def _stored_format(database: Database, session: Session) -> int:
    table = f"{database.prefix}_migrations"
    if not database.has_table(session, table):
        return 0
    found = int(session.query(f"SELECT COALESCE(MAX(number), 0) FROM {table}")[0][0])
    if found > FORMAT:
        raise SchemaError(
            f"The {database.title} store has format {found}, and this jobkeel knows only up to "
            f"{FORMAT}. Upgrade jobkeel."
        )
    return found


def migrate(database: Database) -> int:
    # A process that still runs can hold a table for a moment, or deadlock with the migration.
    for _ in range(TRIES):
        with suppress(Conflict):
            return _migrate(database)
    raise StoreUnavailable(
        f"The migration of {database.description} cannot lock jobkeel's tables. End the open "
        f"transactions that use them, and run again: {command('migrate')}"
    )


def _migrate(database: Database) -> int:
    table = f"{database.prefix}_migrations"
    with database.migrating() as session:
        found = _stored_format(database, session)
        if not found:
            session.execute(f"CREATE TABLE IF NOT EXISTS {table} (number INTEGER PRIMARY KEY)")
        for number in range(found + 1, FORMAT + 1):
            script = (MIGRATIONS / database.dialect / f"{number:04}.sql").read_text("utf-8")
            # A blank line ends a statement, so that a function's body can hold semicolons.
            for statement in script.replace("{prefix}", database.prefix).split(";\n\n"):
                session.execute(statement)
            session.execute(f"INSERT INTO {table} (number) VALUES (?)", (number,))
    return FORMAT - found


def check(database: Database) -> None:
    with database.reading() as session:
        found = _stored_format(database, session)
    if found == FORMAT:
        return
    if database.migrates_itself:
        migrate(database)
        return
    problem = f"has format {found}, not {FORMAT}" if found else f"has no {database.prefix} tables"
    raise SchemaError(f"The {database.title} store {problem}. Run: {command('migrate')}")
