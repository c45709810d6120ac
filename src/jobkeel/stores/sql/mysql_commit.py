"""A commit on MySQL in two round trips: one for its statements, and one for COMMIT.

A commit that has nothing to check takes one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes
from jobkeel.stores.sql.commit import CHANGED, Commit
from jobkeel.stores.sql.database import MOST_BYTES, Database, Row, Session

# The server hangs up on a client that froze or was cut off, which frees its locks.
IMPATIENT, RELAXED = "SET wait_timeout = 4", "SET wait_timeout = 3600"
BEGIN, COMMIT = f"{IMPATIENT}; BEGIN", f"COMMIT; {RELAXED}"


class Connection(Protocol):
    largest: int  # the most bytes in one message

    def bind(self, sql: str, parameters: Sequence[object]) -> str: ...

    def send(self, sql: str) -> list[tuple[int, Sequence[Row]]]: ...


@dataclass
class Pending:
    sql: str
    must_change: int | None = None
    rows: list[Row] = field(default_factory=list)  # filled when the answer comes


class Script:
    """A session that holds statements back, to send many in one message."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.pending = [Pending(sql) for sql in BEGIN.split("; ")]
        self.needs_answers = False
        self._size = 0

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        """The rows, which are there only after `send`."""
        self.execute(sql, parameters)
        self.needs_answers = True
        return self.pending[-1].rows

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        sql = self._connection.bind(sql, parameters)
        # A character can take four bytes.
        if self._size and self._size + len(sql) > min(MOST_BYTES, self._connection.largest // 5):
            self.send()
        self.pending.append(Pending(sql))
        self._size += len(sql)
        return 0

    def send(self, ending: str = "") -> None:
        sent, self.pending, self.needs_answers, self._size = self.pending, [], False, 0
        answers = self._connection.send("; ".join(filter(None, [*(s.sql for s in sent), ending])))
        for statement, (changed, rows) in zip(sent, answers, strict=False):
            if statement.must_change not in (None, changed):
                raise Conflict(CHANGED)
            statement.rows += rows


class ScriptedCommit(Commit):
    def __init__(
        self,
        database: Database,
        changes: Changes,
        connect: Callable[[int], AbstractContextManager[Connection]],
    ) -> None:
        """`connect` lends a connection for a write of some size, and rolls back after an error."""
        super().__init__(database, changes)
        self._connect = connect

    @contextmanager
    def _transaction(self, size: int) -> Iterator[Session]:
        with self._connect(size) as connection:
            self._script = Script(connection)
            yield self._script
            self._script.send(COMMIT)

    def _expect_deleted(self, deleted: int, expected: int) -> None:
        self._script.pending[-1].must_change = expected
        self._script.needs_answers = True

    def _wait_for_answers(self) -> None:
        if self._script.needs_answers:
            self._script.send()
