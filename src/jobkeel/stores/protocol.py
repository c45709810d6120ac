"""What a store must do. Every method is safe to call from any thread, and after a fork.

A method that gets no answer raises `StoreUnavailable` within ten seconds, or in about a minute
for `search`, `counts`, `rank_heads` and each part of a `snapshot`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from jobkeel.model.changes import NO_LIMIT, Cell, Changes, Position, Reader
from jobkeel.model.lanes import READY_PREFIX
from jobkeel.model.records import Record, State

FORMAT = 2  # the version of the stored data that this code reads and writes
CONNECT_TIMEOUT, REPLY_TIMEOUT, PATIENT_TIMEOUT = 4, 4.5, 60.0  # seconds
HINT_INTERVAL = 0.01  # a worker looks again this long after a hint, so closer ones can be left out
LAST_CHARACTER = "\U0010ffff"  # after a prefix, it sorts above all that start with the prefix


class Listener(Protocol):
    """A source of hints that there may be work. Hints may be lost, repeated or false."""

    def wait(self, timeout: float) -> bool:
        """Whether a hint came within `timeout` seconds."""

    def close(self) -> None: ...


class Store(Reader, Protocol):
    description: str  # for people: it holds no password

    def migrate(self) -> int:
        """Bring the store to the present format, and return how many steps that took."""

    def now(self) -> float:
        """The store's clock. Also the place to refuse a store that is not fit for use."""

    def commit(self, changes: Changes) -> None:
        """Apply all of the changes durably, or raise `Conflict` and apply none.

        It is a conflict if a replaced or deleted job's token, or an old cell's version, is not
        the stored one, or if an added job's id or a new cell's key is taken, or if a job or a
        cell that was only read is no longer as it was. Added jobs get rising serials.
        """

    def ready_heads(
        self, prefix: str = READY_PREFIX, after: str = "", limit: int = NO_LIMIT
    ) -> list[Position]:
        """The first unclaimed position of the ready lanes with this prefix, in order of name.

        It gives the first `limit` lanes that sort above `after`, and costs no more for the rest.
        """

    def heads(self, depth: int, lanes: Sequence[str]) -> list[Position]:
        """The first `depth` unclaimed positions of each lane."""

    def rank_heads(self, lanes: Sequence[str], ranks: int) -> list[Record]:
        """The first unclaimed job of each rank, for the first `ranks` ranks of each lane."""

    def claim(self, worker: str, quotas: Mapping[str, int], until: float) -> list[Record]:
        """Give `worker` the first unclaimed jobs of each lane, raising each token by one.

        A lane is a ready lane or a line, whose jobs are `waiting`. A claimed job keeps its lane.
        It claims nothing once the store's clock has passed `until`, the end of the lease.
        """

    def expired(self, now: float, limit: int) -> list[Record]:
        """Finished jobs whose time to be kept is over."""

    def counts(self) -> dict[tuple[str, State], int]:
        """The number of jobs by queue and state. Zeros are left out."""

    def failure_counts(self, limit: int, group: str | None = None) -> dict[str, int]:
        """The number of jobs in the `limit` largest groups of failures, or in that one group.

        A job counts under its `failure_group`, if it has one, and then under `ALL_FAILURES` too.
        Of two groups of one size, the higher name comes first. Zeros are left out.
        """

    def scan_cells(self, prefix: str, limit: int, before: str | None = None) -> list[Cell]:
        """Cells whose keys start with `prefix` and sort below `before`, highest key first."""

    def due_cells(self, until: float, limit: int, prefixes: Sequence[str]) -> list[Cell]:
        """Cells with one of these prefixes that are due by `until`, earliest first."""

    def snapshot(self) -> Iterator[Record | Cell]:
        """Everything, as it stood at one instant. Each lane's jobs come in order of serial."""

    def notify(self) -> None:
        """Send a hint to every listener."""

    def listen(self) -> Listener: ...

    def tidy(self) -> None:
        """Do the store's own housekeeping. Workers call it every few seconds."""

    def close(self) -> None:
        """Close idle connections. The store opens new ones if it is used again."""
