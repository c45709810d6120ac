"""Deleting many rows on PostgreSQL in one statement, whatever the table's statistics say."""

from collections.abc import Sequence
from operator import attrgetter

from jobkeel.model.grouping import alike
from jobkeel.model.records import Record
from jobkeel.stores.sql.database import Row, Session
from jobkeel.stores.sql.postgres_driver import JOINER, SPLIT, TYPES

FEWEST_NEIGHBOURS = 200  # for fewer, a statement of their own costs more than it saves
WIDEST_SPREAD = 4  # serials for each job, up to which jobs count as neighbours


def delete_by_key(
    session: Session, table: str, columns: str, pairs: Sequence[Row], ending: str = "OFFSET 0"
) -> int:
    """`ending` stops the planner from turning the look-ups into a join, which can be quadratic."""
    arrays = ", ".join(f"{SPLIT}::{TYPES.get(name, 'text')}[]" for name in columns.split(", "))
    return session.execute(
        f"DELETE FROM {table} WHERE ctid = ANY(ARRAY("
        f"SELECT found.ctid FROM unnest({arrays}) AS given(first, second), LATERAL ("
        f"SELECT ctid FROM {table} WHERE ({columns}) = (first, second) {ending}) AS found))",
        [JOINER.join(map(str, column)) for column in zip(*pairs, strict=True)],
    )


def delete_jobs(session: Session, table: str, jobs: Sequence[Record]) -> int:
    """Delete those of the jobs that still have their tokens."""
    # Only a claim changes a row in place, so only an unclaimed one must be checked under lock.
    if not all(map(attrgetter("worker"), jobs)):
        return delete_by_key(session, table, "id, token", _ids_and_tokens(jobs), "FOR UPDATE")
    deleted, scattered = 0, []
    for group in alike(jobs, attrgetter("lane", "rank")).values():
        tokens = {job.serial: job.token for job in group}
        serials = range(min(tokens), max(tokens) + 1)
        if len(group) >= FEWEST_NEIGHBOURS and len(serials) <= WIDEST_SPREAD * len(group):
            deleted += _delete_neighbours(session, table, group[0], serials, tokens)
        else:
            scattered += group
    if scattered:
        deleted += delete_by_key(session, table, "id, token", _ids_and_tokens(scattered))
    return deleted


def _ids_and_tokens(jobs: Sequence[Record]) -> list[Row]:
    return [(job.id, job.token) for job in jobs]


def _delete_neighbours(
    session: Session, table: str, example: Record, serials: range, tokens: dict[int, int]
) -> int:
    """Claimed jobs stay side by side in their lane's index, so one scan replaces a look-up each.

    The scan meets other jobs too. The token that it expects of those is one that no job has.
    """
    expected = JOINER.join([str(tokens.get(serial, -1)) for serial in serials])
    return session.execute(
        f"DELETE FROM {table} WHERE lane = ? AND place = ?::float8 AND serial BETWEEN ? AND ? "
        f"AND token = (SELECT {SPLIT}::int8[])[serial - ? + 1]",
        (example.lane, float(example.rank), serials[0], serials[-1], expected, serials[0]),
    )
