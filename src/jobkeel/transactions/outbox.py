"""The outbox: a table in the application's database, for jobs whose store is elsewhere."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, cast

from msgspec import DecodeError, json
from msgspec.structs import replace

from jobkeel.engine.clock import with_second_try
from jobkeel.engine.connection import Connection, distinct, log
from jobkeel.engine.extension import WorkerServices
from jobkeel.errors import KeyReused, SchemaError, StoreError, StoreUnavailable
from jobkeel.model.ids import new_id
from jobkeel.model.plans import Submission, drafts
from jobkeel.model.records import decode_stored
from jobkeel.policy import submission as submitting
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores import urls
from jobkeel.stores.sql.database import Row, Session, chunks, marks, text
from jobkeel.stores.sql.store import SqlStore
from jobkeel.stores.url_errors import redact
from jobkeel.transactions import targets

SWEEP_INTERVAL = 3.0
PAGE = 200
LONGEST_WAIT = 60.0  # an older row shows that no worker is sweeping
COLUMNS = "serial, id, body, target"
_decode = partial(decode_stored, kind=Submission)


class Outbox:
    def __init__(
        self,
        url: str,
        prefix: str,
        connections: Callable[[], list[Connection]],
        job_names: Container[str],
    ) -> None:
        self._connections, self._job_names = connections, job_names
        store = cast(SqlStore, urls.open_store(url, prefix, is_applications=True))
        self.database, self.description = store.database, redact(url)
        self.table = f"{prefix}_outbox"
        self._create = f"CREATE TABLE IF NOT EXISTS {self.table} {self.database.outbox_layout}"

    def _query(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Row]:
        def attempt() -> Sequence[Row]:
            with self.database.reading() as session:
                return session.query(sql, parameters)

        return with_second_try(attempt)

    def exists(self) -> bool:
        return with_second_try(partial(self.database.has_own_table, self.table))

    def migrate(self) -> int:
        if self.exists():
            return 0
        with self.database.migrating() as session:
            session.execute(self._create)
        return 1

    def write(self, session: Session, target: str, submission: Submission) -> str:
        """Add a row in the caller's transaction, and return its id."""
        row_id = new_id()
        key = submission.key or f"outbox:{row_id}"  # so that forwarding it twice stores nothing
        body = json.encode(replace(submission, fresh=False, keep_duplicates=True, key=key))
        sql = f"INSERT INTO {self.table} (id, target, created, body) VALUES (?, ?, ?, ?)"
        row = (row_id, target, time.time(), body)
        try:
            session.execute(sql, row)
        except SchemaError:
            if not self.database.migrates_itself:
                raise
            # Not beforehand: a transaction that has read cannot wait for SQLite's write lock.
            session.execute(self._create)
            session.execute(sql, row)
        return row_id

    def forward(self, connection: Connection, ids: Sequence[str]) -> list[bool]:
        """Move those of these rows that are committed, and say which those were."""
        moved: set[str] = set()
        may_be_absent = self.database.migrates_itself  # the open transaction may be making it
        pages = [] if may_be_absent and not self.exists() else list(chunks(ids, PAGE))
        # Look from the last page to the first, so that a commit in between cannot show later
        # rows alone. Only ids are kept, as the bodies of a transaction may not fit in memory.
        for number in reversed(range(1, len(pages))):
            pages[number] = [text(row[0]) for row in self._read(*_among(pages[number]), "id")]
        for page in filter(None, pages):
            if rows := self._read(*_among(page)):
                self._move(connection, rows)
                moved.update(text(row[1]) for row in rows)
        return [row_id in moved for row_id in ids]

    def sweep(self, connection: Connection) -> None:
        """Move every row that is for this connection's store."""
        if not (written := self._oldest_by_target()):
            return
        matches = self._matches(written, connection, targets.read_target(connection))
        condition = f"target IN ({marks(len(matches))}) AND serial > ?"
        passed, is_more = 0, bool(matches)
        while is_more and (rows := self._read(condition, (*matches, passed))):
            own = [row for row in rows if self._is_own(row, matches, connection)]
            staying = {row[0] for row in rows} - {row[0] for row in own}
            staying.update(row[0] for row in (self._move(connection, own) if own else ()))
            # Only rows that stay are passed: a transaction that commits now may have earlier ones.
            passed = max(staying, default=passed)
            is_more = len(rows) == PAGE

    def _oldest_by_target(self) -> dict[str, float]:
        sql = f"SELECT target, MIN(created) FROM {self.table} GROUP BY target"
        rows = self._query(sql) if self.exists() else ()
        return {text(target): float(created) for target, created in rows}

    def _matches(
        self, written: Iterable[str], connection: Connection, own: targets.Target
    ) -> dict[str, targets.Match]:
        names = [c.name for c in self._connections() if c.address == connection.address]
        matches = {target: targets.match(target, own, names) for target in written}
        return {target: match for target, match in matches.items() if match != "no"}

    def _is_own(
        self, row: Row, matches: dict[str, targets.Match], connection: Connection | None = None
    ) -> bool:
        """Without `connection` the store is not asked, as it may be down."""
        if matches[text(row[3])] == "yes":
            return True
        try:
            submission = _decode(row[2])
        except DecodeError:
            return True  # `_move` leaves it, and says so
        if connection and (signal := submission.signal):  # a store without its job would drop it
            return bool(connection.read(lambda store: store.jobs([signal.job])))
        return all(draft.name in self._job_names for draft in drafts(submission.plans))

    def start_sweeping(self, services: WorkerServices) -> None:
        """In a worker, in case a process died after its commit, before it forwarded its rows."""
        told, next_look = False, 0.0

        def sweep() -> None:
            nonlocal told, next_look
            self.sweep(services.connection)
            if time.monotonic() >= next_look:
                next_look, notice = time.monotonic() + LONGEST_WAIT, self.stranded()
                if notice and not told:
                    services.warn(f"stranded in {self.description}", notice)
                told = bool(notice)

        def step() -> None:
            if not services.closing.wait(SWEEP_INTERVAL):
                sweep()

        with services.surviving("outbox"):  # now, so that --stop-when-empty finds what was left
            sweep()
        services.start("outbox", step)

    def _read(
        self, condition: str, parameters: Sequence[object], columns: str = COLUMNS, limit: int = 0
    ) -> Sequence[Row]:
        order = f"ORDER BY serial LIMIT {limit or PAGE}"
        sql = f"SELECT {columns} FROM {self.table} WHERE {condition} {order}"
        return self._query(sql, parameters)

    def _move(self, connection: Connection, rows: Sequence[Row]) -> list[Row]:
        """Return the rows that stay, as they cannot be read or the store refuses them."""
        try:
            submissions = [_decode(row[2]) for row in rows]
            connection.transact(partial(_submit_all, submissions=submissions))
        except (StoreUnavailable, SchemaError):
            raise
        except (StoreError, DecodeError) as error:
            if len(rows) == 1:
                log.warning("Row %s stays in %s for now: %s", text(rows[0][1]), self.table, error)
                return list(rows)
            # So that one row which the store refuses holds up no other.
            half = len(rows) // 2
            return self._move(connection, rows[:half]) + self._move(connection, rows[half:])
        moved = [text(row[1]) for row in rows]
        with self.database.reading() as session:
            for ids in chunks(moved, self.database.keys_in_one_delete):
                session.execute(f"DELETE FROM {self.table} WHERE id IN ({marks(len(ids))})", ids)
        return []

    def _ages(self) -> tuple[float, float]:
        """Of this App's oldest row, and of the oldest other one; 0 where there is none."""
        written, own = self._oldest_by_target(), set()
        for connection in distinct(self._connections()) if written else ():
            target = targets.target_by_url(connection)
            with suppress(StoreError):  # rows pile up just when the store is down
                target = targets.read_target(connection)
            matches = self._matches(written, connection, target)
            for each in matches:
                if any(
                    self._is_own(row, matches) for row in self._read("target = ?", [each], limit=1)
                ):
                    own.add(each)
        now = time.time()
        oldest_own = min([now, *(written[each] for each in own)])
        return now - oldest_own, now - min([now, *(written[each] for each in written.keys() - own)])

    def lag(self) -> float:
        return self._ages()[0]

    def stranded(self) -> str | None:
        """A notice, if rows that this App leaves alone have waited too long for another."""
        if (age := self._ages()[1]) <= LONGEST_WAIT:
            return None
        return (
            f"The outbox in {self.description} has held a job for {age:,.0f} s that is for another "
            "store or another App. Start that App's worker. If the job is this App's, set its "
            f"row's target in {self.table} to the connection's name, such as 'default'."
        )

    def close(self) -> None:
        self.database.close()


def _among(ids: Sequence[str]) -> tuple[str, Sequence[str]]:
    return f"id IN ({marks(len(ids))})", ids


def _submit_all(unit: UnitOfWork, submissions: list[Submission]) -> None:
    for submission in submissions:
        try:
            submitting.submit(unit, submission)
        except KeyReused as error:
            log.warning("An enqueue from the outbox was dropped: %s", error)


class HasOutboxes(Protocol):
    def outboxes(self) -> list[Outbox]: ...


def lag(app: HasOutboxes) -> float:
    """The age in seconds of the oldest row that waits for the App; 0 if there is none."""
    return max((outbox.lag() for outbox in app.outboxes()), default=0.0)
