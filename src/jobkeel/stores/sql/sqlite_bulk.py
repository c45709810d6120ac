"""SQLite statements that take or give many jobs in a few values.

Python's driver holds the interpreter for each parameter, and must win it back after each row and
each statement. A worker's other threads can run only while SQLite works through one long step.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter

from msgspec import json

from jobkeel.model.grouping import alike
from jobkeel.model.records import Record, encode_record
from jobkeel.stores.sql.database import DONE, MOST_BYTES, Row, Session, Statement, chunks

LARGEST_JOINED = 4096  # bytes; SQLite limits a value's size, so larger bodies are read singly
_SHARED = attrgetter("name", "queue", "state", "finished", "expires")


def _among(table: str) -> str:
    """The jobs whose serials are the keys of a JSON object, each with its `value`."""
    return f"json_each(?) CROSS JOIN {table} AS job ON serial = CAST(key AS INTEGER)"


def claim(session: Session, live: str, front: str, worker: str, quota: Row) -> Iterable[Row]:
    """Claim what the query `front` finds, and return each job's body, serial and token."""
    # No JSON text holds this control character.
    [(serials, tokens, joined)] = session.query(
        "SELECT json_group_array(serial), json_group_array(token + 1), CAST(group_concat("
        f"iif(length(body) > {LARGEST_JOINED}, '-', body), char(30)) AS BLOB) FROM ({front})",
        quota,
    )
    if joined is None:
        return []
    session.execute(
        f"UPDATE OR FAIL {live} SET worker = ?, token = token + 1 "
        "WHERE serial IN (SELECT value FROM json_each(?))",
        (worker, serials),
    )
    bodies, serials = joined.split(b"\x1e"), json.decode(serials)
    if b"-" in bodies:
        sql = f"SELECT body FROM {live} WHERE serial = ?"
        bodies = [
            session.query(sql, (serial,))[0][0] if body == b"-" else body
            for body, serial in zip(bodies, serials, strict=True)
        ]
    return zip(bodies, serials, json.decode(tokens), strict=True)


def delete(session: Session, table: str, jobs: Sequence[Record]) -> int:
    tokens = json.encode({job.serial: job.token for job in jobs}).decode()
    unchanged = f"SELECT serial FROM {_among(table)} AND token = value"
    return session.execute(f"DELETE FROM {table} WHERE serial IN ({unchanged})", (tokens,))


def copies(live: str, done: str, jobs: Sequence[Record]) -> Iterator[Statement]:
    """Statements that make the rows of jobs that have just finished out of their live rows."""
    # OR FAIL spares a journal for the statement: any failure undoes the whole transaction.
    sql = (
        f"INSERT OR FAIL INTO {done} ({DONE}) SELECT serial, job.id, ?, ?, ?, ?, ?, token + 1, "
        f"substr(?, value >> 31, value & {2**31 - 1}) FROM {_among(live)}"
    )
    for (name, queue, state, *times), group in alike(jobs, _SHARED).items():
        bodies = list(map(encode_record, group))
        most = max(1, MOST_BYTES // max(map(len, bodies)))
        for part in zip(chunks(group, most), chunks(bodies, most), strict=True):
            yield sql, [name, queue, str(state), *times, *_packed(*part)]


def _packed(jobs: Sequence[Record], bodies: Sequence[bytes]) -> tuple[bytes, str]:
    """The bodies end to end, and by serial the start and the length of each in one number."""
    lengths = list(map(len, bodies))
    places = zip(jobs, accumulate(lengths, initial=1), lengths, strict=False)
    spans = {job.serial: start << 31 | length for job, start, length in places}
    return b"".join(bodies), json.encode(spans).decode()
