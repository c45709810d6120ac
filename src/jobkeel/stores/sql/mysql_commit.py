"""A commit on MySQL in two round trips: one for its statements, and one for COMMIT.

It takes one if it has nothing to check. So does a small one on MariaDB, if it reads no rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from jobkeel.errors import Conflict
from jobkeel.model.changes import Changes
from jobkeel.stores.sql.commit import CHANGED, Commit
from jobkeel.stores.sql.database import MOST_BYTES, Database, Row, Session
from jobkeel.stores.sql.mysql_session import BEGIN, COMMIT, MysqlSession, block

LARGEST_BLOCK = 2**16  # characters; for more, the block's slower parsing outweighs a round trip
# The number is the server's own for a row that has changed since it was read.
REFUSAL = f"SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 1020, MESSAGE_TEXT = '{CHANGED}'"


@dataclass
class Pending:
    sql: str
    must_change: int | None = None
    rows: list[Row] = field(default_factory=list)  # filled when the answer comes

    def checked_by_server(self) -> str:
        if self.must_change is None:
            return self.sql
        return f"{self.sql}; IF ROW_COUNT() <> {self.must_change} THEN {REFUSAL}; END IF"


class Script:
    """A session that holds statements back, to send many in one message."""

    def __init__(self, connection: MysqlSession) -> None:
        self._connection = connection
        self.pending: list[Pending] = []
        self.has_queries = self._has_begun = False
        self._size = 0

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        """The rows, which are there only after `send`."""
        self.execute(sql, parameters)
        self.has_queries = True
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
        sent = [] if self._has_begun else [Pending(sql) for sql in BEGIN.split("; ")]
        sent += self.pending
        self.pending, self.has_queries, self._has_begun, self._size = [], False, True, 0
        answers = self._connection.send("; ".join(filter(None, [*(s.sql for s in sent), ending])))
        for statement, (changed, rows) in zip(sent, answers, strict=False):
            if statement.must_change not in (None, changed):
                raise Conflict(CHANGED)
            statement.rows += rows

    def commit(self) -> None:
        if self._connection.runs_blocks and not self._has_begun and self._size <= LARGEST_BLOCK:
            self._connection.send(block(each.checked_by_server() for each in self.pending))
            return
        if any(each.must_change is not None for each in self.pending):
            self.send()
        self.send(COMMIT)


class ScriptedCommit(Commit):
    def __init__(
        self,
        database: Database,
        changes: Changes,
        connect: Callable[[int], AbstractContextManager[MysqlSession]],
    ) -> None:
        """`connect` lends a connection for a write of some size, and rolls back after an error."""
        super().__init__(database, changes)
        self._connect = connect

    @contextmanager
    def _transaction(self, size: int) -> Iterator[Session]:
        with self._connect(size) as connection:
            self._script = Script(connection)
            yield self._script
            self._script.commit()

    def _expect_deleted(self, deleted: int, expected: int) -> None:
        self._script.pending[-1].must_change = expected

    def _wait_for_answers(self) -> None:
        if self._script.has_queries:
            self._script.send()
