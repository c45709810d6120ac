"""The working copy on which rules decide.

A commit fails if a job or a cell that its decision read has changed since. The methods whose
names start with `stale_` opt out of that, and each use says why an outdated answer is harmless.
Lanes and searches can only be read that way, as no store can check that nothing joined them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.errors import Conflict
from jobkeel.model import parts
from jobkeel.model.cells import Envelope, cell_value, envelope_of, new_cell, with_newer_fields
from jobkeel.model.changes import CONSTANT, Cell, Changes, KeyRange, Query, Reader
from jobkeel.model.ids import new_ids
from jobkeel.model.records import Part, Record
from jobkeel.policy.arrivals import Arrivals

T = TypeVar("T")
HooksFor = Callable[[Record], Sequence[Record | str]]  # a name, where the options are unknown


class UnitOfWork:
    """Reads through to a store, and shows its own unsaved changes on top."""

    def __init__(self, reader: Reader, now: float, *, owner: str = "") -> None:
        self.now = now
        self.arrivals = Arrivals()
        self.conflicts = 0  # how often this decision has been made in vain
        self.writer = ""  # the worker whose outcomes it writes, which has counters of its own
        self.fresh = True
        self.joined = False  # it will be part of a caller's transaction, which may last long
        self.hints = False  # workers should hear of it
        self.hooks_for: HooksFor = lambda job: job.hooks
        self.unsettled: dict[str, int] = {}  # cells whose changes may move jobs, with their depth
        self.relatives: list[str] = []  # parents and children that it has ended or reopened
        self.watching: list[str] = []  # jobs that it has suspended until their children end
        self.moved: dict[str, int] = {}  # jobs moved so far, by group: each may move one CHUNK
        # Remembers `retention.is_needed` by workflow, as each answer costs a search.
        self.open_workflows: dict[str, bool] = {}
        self.recheck: str | None = None  # the cell that lists the gates to look at again
        self.put_off: list[tuple[bytes, int]] = []  # plans to stage, each with its number of jobs
        self.staged: str | None = None  # the cell that lists their pieces
        self.stores_pieces = False  # its caller goes on to store those
        self.reads = 0  # round trips to the store whose answers the commit checks
        self.before: dict[str, Record] = {}
        self.after: dict[str, Record] = {}
        self._reader = reader
        self._owner = owner
        self._ids: Iterator[str] | None = None
        self._generated: set[str] = set()
        self._deleted: set[str] = set()
        self._placed: dict[str, list[Record]] = {}
        self._by_label: dict[str, list[str]] | None = None
        self._indexed = 0  # how many working copies are in it
        self._stored_cells: dict[str, Cell | None] = {}
        self._written_cells: dict[str, Cell] = {}  # as `changes` made them
        self._read_jobs: dict[str, int | None] = {}
        self._read_cells: set[str] = set()
        self._constants: dict[str, bytes | None] = {}  # to add, or with None to delete
        self._values: dict[str, Any] = {}
        self._dues: dict[str, float | None] = {}  # has a key for each changed cell

    def new_id(self) -> str:
        self._ids = self._ids or new_ids()
        return next(self._ids)

    # Jobs

    def add(self, draft: Record) -> Record:
        job = self.after[draft.id] = replace(draft)
        job.created, job.own_options = self.now, ()
        # Starting from the clock keeps tokens rising when a deleted job's id is used again.
        job.token = int(self.now * 1000)
        return job

    def edit(self, stored: Record) -> Record:
        """The job's one working copy. Changes to it are saved."""
        job = self.after.get(stored.id)
        if job is None:
            self.before[stored.id] = stored
            job = self.after[stored.id] = replace(stored)
            job.token += 1
        return job

    def delete(self, job: Record) -> None:
        self._deleted.add(self.edit(job).id)

    @property
    def deleted(self) -> Set[str]:
        return self._deleted

    def place(self, job: Record, lane: str, rank: float) -> None:
        """Put a working copy in a lane where it waits, so that `lane` finds it there."""
        job.lane, job.rank = lane, rank
        self._placed.setdefault(lane, []).append(job)

    def jobs(self, ids: Iterable[str]) -> dict[str, Record]:
        wanted = list(ids)
        found = self.stale_jobs(wanted)
        unchanged = [job_id for job_id in wanted if job_id not in self.after]
        self.reads += bool(unchanged)
        for job_id in unchanged:
            self._read_jobs.setdefault(job_id, found[job_id].token if job_id in found else None)
        return found

    def job(self, job_id: str) -> Record | None:
        return self.jobs([job_id]).get(job_id)

    def expect_job(self, known: Record) -> None:
        """Have the commit check a job that was read earlier, or by a search."""
        self._read_jobs.setdefault(known.id, self.before.get(known.id, known).token)

    def stale_jobs(self, ids: Iterable[str]) -> dict[str, Record]:
        wanted = list(ids)
        unread = [job_id for job_id in wanted if job_id not in self.after]
        found = {job.id: job for job in self._reader.jobs(unread)} if unread else {}
        return found | {job_id: self.after[job_id] for job_id in wanted if job_id in self.after}

    def stale_lane(self, lane: str, limit: int, until: float | None = None) -> list[Record]:
        """The lane's first jobs. Those that were put there in this decision come last."""
        wanted = limit
        while True:
            stored = self._reader.lane(lane, wanted, until)
            current = ((self.after.get(job.id, job), job.rank) for job in stored)
            found = {job.id: job for job, rank in current if (job.lane, job.rank) == (lane, rank)}
            if len(found) >= limit or len(stored) < wanted:
                break
            wanted *= 2  # this unit of work has already moved some of them
        for job in self._placed.get(lane, ()):
            if job.lane == lane and (until is None or job.rank <= until):
                found.setdefault(job.id, job)
        return list(found.values())[:limit]

    def stale_fronts(self, depth: int, lanes: Sequence[str]) -> dict[str, list[Record]]:
        """The first jobs of each lane, in order. It may give fewer than there are."""
        found: dict[str, list[Record]] = {lane: [] for lane in lanes}
        for job in self._reader.fronts(depth, lanes) if lanes else ():
            if job.id not in self.after:
                found[job.lane].append(job)
        for lane, jobs in found.items():
            if placed := {job.id: job for job in self._placed.get(lane, ()) if job.lane == lane}:
                jobs += placed.values()
                jobs.sort(key=attrgetter("rank", "serial"))
        return found

    def whole(self, job: Record) -> Record:
        """A copy of the job with its parts. They never change, so there is nothing to check."""
        keys = [part.cell for part in parts.parts_of(job)]
        cells = self._reader.cells(keys) if keys else []
        return parts.attached(job, {cell.key: bytes(cell_value(cell, Raw)) for cell in cells})

    def stale_page(self, query: Query) -> list[Record]:
        """What the store finds, whatever this unit of work has changed."""
        return self._reader.search(query)

    def stale_search(self, query: Query, stored: list[Record] | None = None) -> list[Record]:
        """What the store finds and this has not changed, then the working copies that match."""
        stored = self.stale_page(query) if stored is None else stored
        unchanged = [job for job in stored if job.id not in self.after]
        copies = self.after.values() if query.label is None else self._labelled(query.label)
        return unchanged + [job for job in copies if query.matches(job)]

    def _labelled(self, label: str) -> list[Record]:
        """Working copies are only ever added, so the index catches up from the end."""
        index = self._by_label = self._by_label or {}
        new = list(islice(reversed(self.after.values()), len(self.after) - self._indexed))
        self._indexed = len(self.after)
        for job in reversed(new):
            for each in job.labels:
                index.setdefault(each, []).append(job.id)
        return [self.after[job_id] for job_id in index.get(label, ())]

    # Cells

    def load_cells(self, keys: Iterable[str]) -> None:
        """Read many cells in one round trip."""
        unread = list({key for key in keys if key not in self._stored_cells})
        if unread:
            self.reads += 1
            self._stored_cells.update(dict.fromkeys(unread))
            self._stored_cells.update((cell.key, cell) for cell in self._reader.cells(unread))

    def known_cells(self) -> dict[str, Cell | None]:
        """After its commit: the cells that it read or wrote, as it left them. None means absent."""
        return self._stored_cells | dict.fromkeys(self._dues) | self._written_cells

    def assume_cells(self, cells: Mapping[str, Cell | None]) -> None:
        """Use an earlier decision's cells in place of a read. A commit checks them as usual."""
        self._stored_cells = {**cells, **self._stored_cells}
        self.reads += 2  # they may be outdated already, so a lone read needs confirming too

    def expect_new_cell(self, key: str) -> None:
        """Skip the read of a key that was just generated."""
        self._stored_cells.setdefault(key, None)
        self._generated.add(key)

    def cell(self, key: str, kind: type[T]) -> T | None:
        """The cell's one working copy. Changes to it are saved only by `save_cell`."""
        self._read_cells.add(key)
        return self.stale_cell(key, kind)

    def stale_cell(self, key: str, kind: type[T]) -> T | None:
        if key not in self._values:
            self.load_cells([key])
            stored = self._stored_cells[key]
            self._values[key] = stored and cell_value(stored, kind)
        value: T | None = self._values[key]
        return value

    def as_read(self, key: str, kind: type[T]) -> T | None:
        """A cell that this decision writes, as it was before."""
        stored = self._stored_cells[key]
        return cell_value(stored, kind) if stored else None

    def stale_scan(self, ranges: Sequence[KeyRange], limit: int) -> list[list[str]]:
        """The highest keys that the store has in each range. Their cells are loaded."""
        pages = self._reader.scan_ranges(ranges, limit) if ranges else []
        for cell in (cell for page in pages for cell in page):
            self._stored_cells.setdefault(cell.key, cell)
        return [[cell.key for cell in page] for page in pages]

    def add_constant(self, key: str, value: object) -> None:
        """Add a cell that never changes, under a key that nothing else uses."""
        if self._constants.get(key, b"") is None:
            del self._constants[key]  # it is there already
        else:
            self._constants[key] = json.encode(Envelope(Raw(json.encode(value))))

    def delete_constant(self, key: str) -> None:
        """Delete it unread. The commit fails if it is not there."""
        if self._constants.pop(key, None) is None:
            self._constants[key] = None

    def save_if_changed(self, key: str, value: object, due: float | None) -> None:
        stored = self._stored_cells[key]
        before = bytes(envelope_of(stored).value) if stored else None
        if key in self._dues or before != (None if value is None else json.encode(value)):
            self.save_cell(key, value, due)

    def stale_due(self, key: str) -> float | None:
        self.load_cells([key])
        stored = self._stored_cells[key]
        return self._dues.get(key, stored.due if stored else None)

    def save_cell(self, key: str, value: object, due: float | None = None) -> None:
        self.load_cells([key])
        self._values[key] = value
        self._dues[key] = due

    def delete_cell(self, key: str) -> None:
        self.save_cell(key, None)

    def delete_cells(self, keys: Sequence[str]) -> None:
        self.load_cells(keys)
        for key in keys:
            self.delete_cell(key)

    @property
    def changed_cells(self) -> list[str]:
        return sorted(self._dues)

    @property
    def kilobytes(self) -> int:
        """How much it holds in large values."""
        return sum(len(value) for value in self._constants.values() if value) // 1024

    @property
    def contended_cells(self) -> list[str]:
        """Those of the changed cells that others may write too."""
        return [key for key in self._dues if key not in self._generated]

    @property
    def sets_timers(self) -> bool:
        """Whether a cell falls due within a few seconds."""
        return any(due is not None and due < self.now + 5 for due in self._dues.values())

    def reserve(self, keys: list[str], until: float) -> None:
        """Ask other decisions to keep off these cells. Versions, not this, keep writes safe."""
        self.load_cells(keys)
        for key in keys:
            if stored := self._stored_cells[key]:
                value = envelope_of(stored).value
                self.save_cell(key, Envelope(value, until, self._owner), stored.due)

    # The result

    def checks(self) -> Changes:
        """Changes that write nothing, and conflict if anything that was read has changed."""
        cells = {key: self._stored_cells[key] for key in self._read_cells - self._generated}
        versions = {key: cell.version if cell else None for key, cell in cells.items()}
        return Changes(read_jobs=dict(self._read_jobs), read_cells=versions)

    def changes(self) -> Changes:
        changes = self.checks() if self._read_jobs or self._read_cells else Changes()
        changes.fresh = self.fresh
        # A write checks its own job or cell.
        for job_id in changes.read_jobs.keys() & self.after.keys() if changes.read_jobs else ():
            stored = self.before.get(job_id)
            if changes.read_jobs.pop(job_id) != (stored and stored.token):
                raise Conflict(f"job {job_id} changed between two reads")
        before, deleted = self.before, self._deleted
        if not before:
            changes.added = list(self.after.values())
        else:
            for job_id, job in self.after.items():
                stored = before.get(job_id)
                if stored is None:
                    changes.added.append(job)
                elif job_id in deleted:
                    changes.deleted.append(stored)
                else:
                    changes.replaced.append((stored, job))
        self._detach_parts(changes)
        for key in self.changed_cells if self._dues else ():
            self._change_cell(changes, key)
        if self._constants:
            for key, value in self._constants.items():
                cells = changes.old_cells if value is None else changes.new_cells
                cells.append(Cell(key, CONSTANT, value or b""))
            changes.old_cells.sort(key=attrgetter("key"))
            changes.new_cells.sort(key=attrgetter("key"))
        return changes

    def _detach_parts(self, changes: Changes) -> None:
        """Move large values into cells. The working copies keep theirs, for `after_commit`."""
        has_parts = parts.may_have_parts
        if changes.added and any(map(has_parts, changes.added)):
            changes.added = [self._detach(job) if has_parts(job) else job for job in changes.added]
        for position, (stored, job) in enumerate(changes.replaced):
            if has_parts(job) or stored.args_part:
                changes.replaced[position] = stored, (light := self._detach(job))
                for part in set(parts.parts_of(stored)).difference(parts.parts_of(light)):
                    self.delete_constant(part.cell)
        for stored in filter(has_parts, changes.deleted):
            for part in parts.parts_of(stored):
                self.delete_constant(part.cell)

    def _detach(self, job: Record) -> Record:
        def keep(value: bytes) -> Part:
            part = Part(parts.PART + self.new_id(), len(value))
            self.add_constant(part.cell, Raw(value))
            return part

        return parts.detached(job, keep)

    def _change_cell(self, changes: Changes, key: str) -> None:
        stored, value, held = self._stored_cells[key], self._values[key], None
        if stored or value is not None:
            changes.read_cells.pop(key, None)
        if stored:
            held = envelope_of(stored)
            if held.reserved_until > self.now and held.reserved_by != self._owner:
                raise Conflict(f"{key} is reserved")
            changes.old_cells.append(stored)
        if value is not None:
            if not isinstance(value, Envelope):
                value = Envelope(Raw(with_newer_fields(value, held.value if held else None)))
            self._written_cells[key] = new_cell(key, value, self._dues[key])
            changes.new_cells.append(self._written_cells[key])
