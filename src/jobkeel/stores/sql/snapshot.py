"""Reading a whole SQL store, in pages that are bounded in bytes."""

from collections.abc import Iterator, Sequence

from jobkeel.model.changes import Cell
from jobkeel.model.records import Record, load_record
from jobkeel.stores.sql.database import CELL, MOST_BYTES, PAGE, Database, Row, Session, chunks
from jobkeel.stores.sql.search import first_finished, kinds

IDS_AT_ONCE = 20_000  # finding the next ones looks at every kind, so it is done seldom


def read_all(database: Database, session: Session) -> Iterator[Record | Cell]:
    sql = f"SELECT name, LENGTH(value) FROM {database.cells} WHERE name > ? ORDER BY name LIMIT ?"
    last = ""
    while sizes := session.query(sql, (last, PAGE)):
        for keys in _pages(sizes):
            among, values = database.among("name", keys)
            page = f"SELECT {CELL} FROM {database.cells} WHERE {among} ORDER BY name"
            yield from (Cell(*row) for row in session.query(page, values))
        last = sizes[-1][0]

    every_kind, serial = kinds(database, session), 0
    while found := first_finished(
        database, session, every_kind, {"serial > ?": serial}, IDS_AT_ONCE, newest=False
    ):
        ids = [id for _, id in found]
        yield from _jobs(database, session, database.done, database.done_record, ids)
        serial = found[-1][0]

    # Not every database indexes live jobs by serial, so their order is read once.
    ids = [row[0] for row in session.query(f"SELECT id FROM {database.live} ORDER BY serial")]
    yield from _jobs(database, session, database.live, database.live_record, ids)


def _jobs(
    database: Database, session: Session, table: str, columns: str, ids: Sequence[str]
) -> Iterator[Record]:
    def select(columns: str, ids: Sequence[str]) -> Sequence[Row]:
        among, values = database.among("id", ids)
        return session.query(f"SELECT {columns} FROM {table} WHERE {among}", values)

    for chunk in chunks(ids, PAGE):
        sizes = {row[0]: row[1] for row in select("id, LENGTH(body)", chunk)}
        for page in _pages([(id, sizes[id]) for id in chunk]):
            for row in sorted(select(columns, page), key=lambda row: row[1]):
                yield load_record(*row)


def _pages(sizes: Sequence[Row]) -> Iterator[list[str]]:
    """Split (key, size) pairs into lists of keys. Only a list of one can exceed MOST_BYTES."""
    keys: list[str] = []
    total = 0
    for key, size in sizes:
        if keys and total + size > MOST_BYTES:
            yield keys
            keys, total = [], 0
        keys.append(key)
        total += size
    yield keys
