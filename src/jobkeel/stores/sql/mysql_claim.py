"""A claim on MySQL, whose UPDATE can neither skip locked rows nor return the ones it changed."""

import sys
from collections.abc import Mapping

from jobkeel.model.records import Record, load_record
from jobkeel.stores.sql.database import Database
from jobkeel.stores.sql.mysql_literals import listed, literal
from jobkeel.stores.sql.mysql_session import (
    BEGIN,
    COMMIT,
    UNION_PARTS,
    MysqlSession,
    block,
    union,
    unions,
)

FEW = 100  # jobs; up to here messages and statements cost the most, and beyond it rows do
FEW_LANES = 2


def claim(
    database: Database, session: MysqlSession, worker: str, quotas: Mapping[str, int], until: float
) -> list[Record]:
    is_small = len(quotas) <= UNION_PARTS and sum(quotas.values()) <= FEW
    way = _in_one_trip if is_small and session.runs_blocks else _in_two_trips
    in_time = f"{database.now} <= {literal(min(until, sys.float_info.max))}"
    return way(database, session, worker, quotas, in_time)


def _front(database: Database, columns: str, condition: str, count: int) -> str:
    return f"{database.front(columns, condition).removesuffix('?')}{count:d}"


def _fronts(
    database: Database, columns: str, quotas: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Statements that must run first, and for each lane a query that locks its first jobs.

    The index entries of earlier claims stay until the server purges them. A read that locks passes
    them slowly, so in a lane that may be busy a plain read first finds where to begin.
    """
    seeks, fronts = [], []
    for number, (lane, count) in enumerate(quotas.items()):
        condition = f"lane = {literal(lane)}"
        if count > FEW or len(quotas) <= FEW_LANES:
            place, serial = f"@place{number}", f"@serial{number}"
            first = _front(database, "place, serial", condition, 1)
            seeks += [f"SET {place} = NULL, {serial} = NULL", f"{first} INTO {place}, {serial}"]
            condition += f" AND (place > {place} OR place = {place} AND serial >= {serial})"
        fronts.append(_front(database, columns, condition, count) + database.update_lock)
    return seeks, fronts


def _update(database: Database, worker: str) -> str:
    # A row that grows splits its page. So the lane gives its room to the worker's name: only
    # unclaimed rows are found by lane, and the body has it too.
    return (
        f"UPDATE {database.live} FORCE INDEX (PRIMARY) "
        f"SET worker = {worker}, lane = '', token = token + 1"
    )


def _in_one_trip(
    database: Database, session: MysqlSession, worker: str, quotas: Mapping[str, int], in_time: str
) -> list[Record]:
    """The server puts the ids into its own statements, in hexadecimal, which needs no quoting."""
    seeks, fronts = _fronts(database, "id", quotas)
    update = literal(_update(database, "?"))
    select = literal(f"SELECT body, serial, token FROM {database.live} FORCE INDEX (PRIMARY)")
    statements = [
        *seeks,
        "SELECT CONCAT(' WHERE id IN (', GROUP_CONCAT('0x', HEX(id)), ')') INTO chosen "
        f"FROM ({union(fronts)}) AS fronts",
        f"IF chosen IS NOT NULL AND {in_time} THEN "
        f"EXECUTE IMMEDIATE CONCAT({update}, chosen) USING {literal(worker)}",
        f"EXECUTE IMMEDIATE CONCAT({select}, chosen)",
        "END IF",
    ]
    rows = session.query(block(statements, "DECLARE chosen MEDIUMTEXT CHARACTER SET ascii; "))
    return [load_record(body, serial, token, worker) for body, serial, token in rows]


def _in_two_trips(
    database: Database, session: MysqlSession, worker: str, quotas: Mapping[str, int], in_time: str
) -> list[Record]:
    seeks, fronts = _fronts(database, "body, serial, token + 1", quotas)
    rows = session.query("; ".join([BEGIN, *seeks, unions(fronts)]))
    if not (jobs := [load_record(body, serial, token, worker) for body, serial, token in rows]):
        session.execute(COMMIT)
        return []
    # One message, so that no delay can come between the look at the clock and the commit.
    claimed = session.execute(
        f"{_update(database, literal(worker))} "
        f"WHERE id IN ({listed([job.id for job in jobs])}) AND {in_time}; {COMMIT}"
    )
    return jobs if claimed else []
