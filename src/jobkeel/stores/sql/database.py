"""What the SQL store needs from a database, with the plain SQL that serves most of them."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

from jobkeel.errors import StoreError
from jobkeel.model.changes import Changes, Position
from jobkeel.model.records import Record, encode_record
from jobkeel.stores.protocol import Listener

T = TypeVar("T")
Row = Sequence[Any]
Statement = tuple[str, list[object]]
DONE = "serial, id, name, queue, state, finished, expires, token, body"
CELL = "name, version, value, due"
PAGE = 2000  # the most keys in one statement
MOST_PARAMETERS = 30_000  # SQLite and asyncpg allow 32,766
MOST_BYTES = 4 * 2**20  # a quarter of MySQL's default packet, as escaping can double it
SLOWEST_WRITE = 2**20  # bytes a second; a large write gets time by this


class Session(Protocol):
    """A connection in use. SQL has `?` for each parameter, and errors are jobkeel's own.

    A broken unique index, a deadlock and a lock that stays taken all raise `Conflict`.
    """

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]: ...

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Return the number of rows changed."""


class Identity(NamedTuple):
    """Equal for two connections that reach the same table, whatever their URLs say."""

    database: str
    table: str | None  # None if the connection does not see it


def text(value: object) -> str:
    """MySQL gives text columns as bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


@contextmanager
def savepoint(session: Session) -> Iterator[None]:
    session.execute("SAVEPOINT jobkeel")
    try:
        yield
    except BaseException:
        with suppress(StoreError):  # the transaction is gone, and the first error says why
            session.execute("ROLLBACK TO SAVEPOINT jobkeel")
            session.execute("RELEASE SAVEPOINT jobkeel")
        raise
    session.execute("RELEASE SAVEPOINT jobkeel")


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def just_above(name: str) -> str:
    """The first string that sorts above `name`. No name holds a NUL."""
    return name + "\x01"


def marks(count: int) -> str:
    return ",".join("?" * count)


def flat(rows: Sequence[Row]) -> list[object]:
    return list(chain.from_iterable(rows))


def insertion(table: str, columns: str, rows: Sequence[Row]) -> Statement:
    return _insert_statement(table, columns, len(rows)), flat(rows)


@lru_cache(maxsize=64)
def _insert_statement(table: str, columns: str, rows: int) -> str:
    values = ",".join([f"({marks(columns.count(',') + 1)})"] * rows)
    return f"INSERT INTO {table} ({columns}) VALUES {values}"


def statement_sized(rows: Sequence[Row], most: int) -> Iterator[Sequence[Row]]:
    """Split rows, whose last column is the only one that can be large."""
    for chunk in chunks(rows, most):
        if len(chunk) > 1 and isinstance(chunk[0][-1], bytes):
            size = sum([len(row[-1]) for row in chunk])
            if size > MOST_BYTES:
                yield from statement_sized(chunk, max(1, len(chunk) * MOST_BYTES // size // 2))
                continue
        yield chunk


class Database(ABC):
    """Gives sessions, and says in its own SQL what differs from one database to the next."""

    title: str  # such as "PostgreSQL"
    dialect: str  # the folder of its migrations
    description: str
    now: str  # an expression for seconds since the epoch
    # The arguments of `load_record`. One UNION may select both.
    live_record = "body, serial, token, worker"
    done_record = "body, serial, token, NULL AS worker"
    identity_query: str  # takes a table's name, and gives the two parts of an `Identity`
    outbox_layout: str  # what follows the name in CREATE TABLE
    migrates_itself = is_file = is_in_memory = False
    keys_in_one_delete = PAGE  # the most that cannot wait for rows that others hold
    rows_in_one_insert = 1000  # `insert` never splits so few, if they are not large
    share_lock = ""  # ends a SELECT: keep writers off its rows, and skip those being written
    update_lock = ""  # likewise, but it also skips rows that another SELECT has locked
    ordered_join = "JOIN"  # a join that reads its left table first
    kind_index = key_index = ""  # after a table's name, these make a query use that index

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.live, self.done = f"{prefix}_live_jobs", f"{prefix}_done_jobs"
        self.cells = f"{prefix}_cell_values"
        self.labels, self.tallies = f"{prefix}_labels", f"{prefix}_tallies"
        self.failure_tallies = f"{prefix}_failure_tallies"

    @abstractmethod
    def reading(self, *, patient: bool = False) -> AbstractContextManager[Session]:
        """A session in which each statement stands alone. A patient one may take a minute."""

    @abstractmethod
    def writing(self, *, single: bool = False, size: int = 0) -> AbstractContextManager[Session]:
        """A transaction that writes about `size` bytes.

        `single` promises one statement, which then needs no BEGIN.
        """

    @abstractmethod
    def frozen(self) -> AbstractContextManager[Session]:
        """A patient session that sees the database as it stood at one instant."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[Session]:
        """A patient session under a lock that one migrator holds at a time."""

    @abstractmethod
    def has_table(self, session: Session, table: str) -> bool: ...

    @abstractmethod
    def delete_pairs(self, session: Session, table: str, columns: str, pairs: Sequence[Row]) -> int:
        """Delete by primary key, where the second column still has the given value."""

    @abstractmethod
    def delete_jobs(self, session: Session, table: str, jobs: Sequence[Record]) -> int:
        """Delete those that still have their token."""

    @abstractmethod
    def commit(self, changes: Changes) -> None: ...

    @abstractmethod
    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]: ...

    @abstractmethod
    def notify(self) -> None: ...

    @abstractmethod
    def listen(self) -> Listener: ...

    @abstractmethod
    def tidy(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def following_indexes(self) -> AbstractContextManager[Session]:
        """A patient session for queries that should read in an index's order and stop early."""
        return self.reading(patient=True)

    def identity(self, table: str, session: Session | None = None) -> Identity:
        """The identity of the table as `session` sees it, or else as this database does."""
        with self.reading() if session is None else nullcontext(session) as asked:
            database, found = asked.query(self.identity_query, (table,))[0]
        return Identity(text(database), None if found is None else text(found))

    def has_own_table(self, table: str) -> bool:
        return self.identity(table).table is not None

    def impatient_savepoint(self, session: Session) -> AbstractContextManager[None]:
        """In a caller's transaction, a savepoint in which locks are hardly waited for."""
        return savepoint(session)

    def has_snapshot(self, session: Session) -> bool:
        """Whether a caller's transaction may be blind to others' commits. MySQL does not tell."""
        return True

    def would_wait(self, keys: Mapping[tuple[str, str], Sequence[str]]) -> bool:
        """Whether an insert in `impatient_savepoint` would wait for one of these keys.

        `keys` gives the values to insert, by table and column.
        """
        return False

    def among(self, column: str, values: Sequence[str]) -> tuple[str, Sequence[object]]:
        """A condition, and its parameters, for up to a PAGE of values."""
        return f"{column} IN ({marks(len(values))})", values

    def insert(self, session: Session, table: str, columns: str, rows: Sequence[Row]) -> None:
        for chunk in statement_sized(rows, min(1000, MOST_PARAMETERS // len(rows[0]))):
            session.execute(*insertion(table, columns, chunk))

    def live_body(self, job: Record) -> bytes:
        return encode_record(job)

    def copies(self, ending: list[Record]) -> tuple[list[Statement], list[Record]]:
        """Statements that copy jobs from their live rows, and the jobs that are better inserted."""
        return [], ending

    def front(self, columns: str, condition: str = "lane = ?") -> str:
        """A query for the first unclaimed jobs. Its last parameter is how many."""
        return (
            f"SELECT {columns} FROM {self.live} WHERE {condition} AND worker IS NULL "
            "ORDER BY lane, place, serial LIMIT ?"
        )

    def of_kinds(
        self,
        session: Session,
        kinds: Sequence[Row],
        tests: Mapping[str, object],
        order: str,
        depth: int,
    ) -> Sequence[Row]:
        """The first `depth` finished jobs of each kind, as (serial, id, state, queue, name)."""
        sql = self.of_kind("serial, id, state, queue, name", ("?", "?", "?"), tests, order)
        each = [(*kind, *tests.values(), depth) for kind in kinds]
        return [row for some in chunks(each, PAGE) for row in self.query_each(session, sql, some)]

    def of_kind(self, columns: str, kind: Row, tests: Mapping[str, object], order: str) -> str:
        """A query for finished jobs of one kind, by serial. Its last parameter is how many."""
        where = " AND ".join(["state = {} AND queue = {} AND name = {}".format(*kind), *tests])
        return (
            f"SELECT {columns} FROM {self.done}{self.kind_index} WHERE {where} "
            f"ORDER BY serial {order} LIMIT ?"
        )

    def labelled(self, table: str) -> str:
        """A table of jobs joined to the labels, which are read first."""
        return f"{self.labels} {self.ordered_join} {table} ON id = job"

    def query_each(self, session: Session, sql: str, each: Sequence[Row]) -> Sequence[Row]:
        """The rows of one query with each list of parameters, as of one instant."""
        return [row for parameters in each for row in session.query(sql, parameters)]

    def fronts(
        self, session: Session, depth: int, lanes: Sequence[str], until: float
    ) -> Sequence[Row]:
        sql = self.front(self.live_record, "lane = ? AND place <= ?")
        return self.query_each(session, sql, [(lane, until, depth) for lane in lanes])

    def heads(self, session: Session, depth: int, lanes: Sequence[str]) -> list[Position]:
        sql = self.front("place, serial, lane")
        rows = self.query_each(session, sql, [(lane, depth) for lane in lanes])
        return [Position(*row) for row in rows]

    def ready_heads(self, session: Session, low: str, high: str, limit: int) -> list[Position]:
        """The first position of each lane from `low` to below `high`, by jumps in the index."""
        sql = self.front("place, serial, lane", "lane >= ? AND lane < ?")
        found: list[Position] = []
        while len(found) < limit and (rows := session.query(sql, (low, high, 1))):
            found.append(Position(*rows[0]))
            low = just_above(found[-1].lane)
        return found

    def rank_heads(self, session: Session, lanes: Sequence[str], ranks: int) -> Sequence[Row]:
        """Each turn finds the next rank of every lane that may still have one."""
        sql = self.front(f"lane, place, {self.live_record}", "lane = ? AND place > ?")
        found: dict[str, list[Row]] = {lane: [] for lane in lanes}
        last: Sequence[Row] = [(lane, -sys.float_info.max) for lane in lanes]
        for _ in range(ranks):
            if not (last := self.query_each(session, sql, [(*row[:2], 1) for row in last])):
                break
            for row in last:
                found[row[0]].append(row[2:])
        return list(chain.from_iterable(found.values()))

    def scan(self, session: Session, ranges: Sequence[Row], limit: int) -> Sequence[Row]:
        """For each (low, high), the last cells between them, each after its range's number."""
        sql = (
            f"SELECT ?, {CELL} FROM {self.cells}{self.key_index} "
            "WHERE name >= ? AND name < ? ORDER BY name DESC LIMIT ?"
        )
        return self.query_each(session, sql, [(n, *ends, limit) for n, ends in enumerate(ranges)])
