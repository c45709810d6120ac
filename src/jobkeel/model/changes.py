"""What passes between the policy and a store: cells, queries and changes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct

from jobkeel.model.records import Record, State

CHUNK = 1000  # the most jobs that one commit moves, when later commits can move the rest
CHUNK_BYTES = 8 * 2**20  # the same for the values that one read or one commit moves
CONSTANT = 0  # the version of a cell that never changes, and so can be deleted unread
NO_LIMIT = 2**31 - 1
T = TypeVar("T")


def chunked(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


class Cell(Struct, gc=False):
    """A versioned value under a key: all shared state that is not a job."""

    key: str
    version: int  # random, so that a cell that is deleted and made again looks changed
    value: bytes
    due: float | None = None  # when upkeep should look at it


class Position(NamedTuple):
    """Where an unclaimed job stands. Positions sort in the order in which jobs should run."""

    rank: float
    serial: int
    lane: str


class KeyRange(NamedTuple):
    """The cells whose keys start with `prefix`, and sort below `before` if that is given."""

    prefix: str
    before: str | None = None


class Fragment(NamedTuple):
    """Bytes to look for in an encoded record. They hold no backslash and no percent sign."""

    data: bytes
    any_case: bool = False  # then it is ASCII in lower case


class Query(Struct, frozen=True, kw_only=True):
    """Which jobs to find. Every field that is set must match."""

    states: tuple[State, ...] = tuple(State)
    queue: str | None = None
    name: str | None = None
    label: str | None = None
    worker: str | None = None
    id_prefix: str | None = None
    finished_before: float | None = None
    before: int | None = None  # a serial: the cursor for the next page
    limit: int = 100
    # These two only save work, so a store may ignore them. It may leave out the jobs whose serials
    # are not above `after`, and those whose encoded records hold none of the fragments.
    after: int = 0
    fragments: tuple[Fragment, ...] = ()

    def matches(self, job: Record) -> bool:
        return (
            job.state in self.states
            and self.queue in (None, job.queue)
            and self.name in (None, job.name)
            and self.worker in (None, job.worker)
            and (self.label is None or self.label in job.labels)
            and (self.id_prefix is None or job.id.startswith(self.id_prefix))
            and (self.before is None or job.serial < self.before)
            and (
                self.finished_before is None
                or (job.finished is not None and job.finished < self.finished_before)
            )
        )


class Changes(Struct, kw_only=True):
    """One atomic write: all of it happens, or none."""

    added: list[Record] = []  # in order of arrival; no job may have one of these ids
    replaced: list[tuple[Record, Record]] = []  # (as read, as it should be with the next token)
    deleted: list[Record] = []  # as read
    old_cells: list[Cell] = []  # as read; they are removed
    new_cells: list[Cell] = []  # their keys must be free once the old cells are gone
    # What the decision read and left alone, which must still be so. None means absent.
    read_jobs: dict[str, int | None] = {}  # tokens, by id
    read_cells: dict[str, int | None] = {}  # versions, by key
    fresh: bool = False  # the added ids were just generated, so no finished job can have one

    def __bool__(self) -> bool:
        """Whether it writes anything."""
        return bool(self.added or self.replaced or self.deleted or self.old_cells or self.new_cells)


class Reader(Protocol):
    """The part of a store that the policy may look at."""

    def jobs(self, ids: Sequence[str]) -> list[Record]:
        """The jobs that have these ids, in any order."""

    def lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        """A lane's first unclaimed jobs, by rank and then serial, with rank up to `until`."""

    def fronts(self, depth: int, lanes: Sequence[str]) -> list[Record]:
        """The first `depth` unclaimed jobs of each lane, each lane's in order."""

    def search(self, query: Query) -> list[Record]:
        """Matching jobs, highest serial first."""

    def cells(self, keys: Sequence[str]) -> list[Cell]:
        """The cells that have these keys, in any order."""

    def scan_ranges(self, ranges: Sequence[KeyRange], limit: int) -> list[list[Cell]]:
        """For each range, its first `limit` cells, highest key first, as of one instant."""
