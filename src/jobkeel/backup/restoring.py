"""Loading a backup into empty stores.

A store takes it in many commits. Each also moves a marker, so that a restore that died goes on
where it stopped, and all queues stay paused until the last, so that no job runs beside half of
its workflow.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from msgspec import json

from jobkeel.app import extensions
from jobkeel.backup.archive import Archive, BackupError, FilePiece, Header, Value
from jobkeel.engine.connection import Connection, distinct
from jobkeel.errors import StoreError
from jobkeel.model import failures
from jobkeel.model.changes import CHUNK, Query
from jobkeel.model.lanes import ready_lane
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record, State
from jobkeel.policy import groups, lifecycle, operations, runs, shares, turns, upgrade
from jobkeel.policy.cell_kinds import KINDS
from jobkeel.policy.operations import CONTROL, RESTORE, RESTORE_AGAIN, Control, RestoreMarker
from jobkeel.policy.retry import Retry
from jobkeel.policy.submission import DEFERRED
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores.protocol import FORMAT

WAS_RUNNING = "u"  # the lane of the jobs that were running, until all else is there
PATIENCE = 60.0
LARGEST_COMMIT = 4 * 2**20
REMEMBER_FOR = 30 * 86400.0
Chunk = list[Value | Record]


def refuse_if_restoring(connection: Connection) -> None:
    if operations.is_restoring(connection.unit_of_work()):
        raise BackupError(
            f"A restore into {connection.store.description} has not finished. {RESTORE_AGAIN}"
        )


def distinct_stores(connections: list[Connection]) -> list[Connection]:
    if stores := distinct(each for each in connections if not each.inline):
        return stores
    raise BackupError("sync:// stores nothing. Set JOBKEEL_URL to a real store.")


def restore(
    connections: list[Connection],
    path: Path,
    only: str | None = None,
    *,
    move: bool = False,
    storage: Callable[[], str] | None = None,
) -> Counter[str]:
    """Load the backup, or `only` one connection of it. Return the number of jobs by connection.

    The backup's files are written to the place that `storage` gives. The files that the original
    store has stay its own, unless this is a `move`.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise BackupError(f"Cannot read {path}: {error.strerror}") from None
    with file:
        archive, jobs, place = Archive(file, str(path)), Counter[str](), None
        for name, entry in archive:  # a first pass finds damage before anything is stored
            if only in (None, name):
                jobs[name] += isinstance(entry, Record)
                if isinstance(entry, FilePiece) and storage and not place:
                    place = storage()
        if only is not None and only not in jobs:
            raise BackupError(f"{path} holds nothing of a connection {only!r}.")
        loaders = _loaders(connections, jobs, archive.header)
        try:
            for loader in loaders.values():
                loader.begin()
            for name, loader in loaders.items():
                entries = (e for of, e in archive if of == name and not isinstance(e, FilePiece))
                loader.load(entries if move else _copied(entries))
                if place:
                    pieces = (e for of, e in archive if of == name and isinstance(e, FilePiece))
                    loader.load_files(pieces, place)
            for loader in loaders.values():
                loader.finish()
        except StoreError as error:
            raise type(error)(f"{error} The restore stopped halfway: run it again.") from error
    return jobs


def _copied(entries: Iterable[Value | Record]) -> Iterator[Value | Record]:
    """The entries as a copy of the store gets them, beside an original that stays in use."""
    copiers = {
        k.prefix: each.copy_cell for each in extensions.with_cells() for k in each.cell_kinds
    }
    for entry in entries:
        for prefix, copy_cell in copiers.items():
            if isinstance(entry, Value) and entry.key.startswith(prefix):
                entry.value = copy_cell(entry.value)
        yield entry


def _loaders(
    connections: list[Connection], names: Iterable[str], backup: Header
) -> dict[str, "Loader"]:
    targets = {connection.name: connection for connection in distinct_stores(connections)}
    if missing := set(names) - targets.keys():
        raise BackupError(
            f"The backup has a connection {min(missing)!r}, for which this App has no store of "
            "its own. Add one, or choose what to restore with --connection."
        )
    loaders = {name: Loader(targets[name], backup) for name in names}
    is_resuming = any(each.marker and not each.marker.done for each in loaders.values())
    for loader in loaders.values():
        marker = loader.marker
        if marker is None or (marker.done and (not is_resuming or loader.is_empty())):
            loader.marker = None
            loader.refuse_unless_empty()
    return loaders


class _Unannounced(Connection):
    def committed(self, unit: UnitOfWork) -> None:
        """Only wake workers: listeners have heard of these jobs before."""
        if unit.hints:
            self.notify()


class Loader:
    """Restores one connection."""

    def __init__(self, connection: Connection, backup: Header) -> None:
        self._connection = _Unannounced(connection.name, connection.store, connection.clock)
        self._connection.extensions = connection.extensions
        self._backup, self._format = backup.id, backup.format
        self.found = self._connection.unit_of_work().cell(RESTORE, RestoreMarker)
        # Where this restore goes on from, if it does not start afresh
        self.marker = self.found if self.found and self.found.backup == backup.id else None

    def is_empty(self) -> bool:
        store = self._connection.store
        return not store.search(Query(limit=1)) and not store.scan_cells(DEFERRED, 1)

    def refuse_unless_empty(self) -> None:
        refuse_if_restoring(self._connection)
        if not self.is_empty():
            raise BackupError(
                f"The store {self._connection.store.description} is not empty, so nothing was "
                "restored. Use a new database, file or JOBKEEL_PREFIX."
            )

    def begin(self) -> None:
        def decide(unit: UnitOfWork) -> None:
            if unit.cell(RESTORE, RestoreMarker) != self.found:
                raise _overtaken()
            unit.save_cell(RESTORE, RestoreMarker(self._backup))
            operations.pause(unit, None)

        if self.marker is None:
            self._connection.transact(decide)

    def load(self, entries: Iterable[Value | Record]) -> None:
        position = self.marker.loaded if self.marker else 0
        for chunk in _chunks(entries, skip=position):
            store_chunk = partial(self._store, chunk=chunk, position=position)
            self._connection.transact(store_chunk, patience=PATIENCE)
            position += len(chunk)

    def load_files(self, pieces: Iterable[FilePiece], place: str) -> None:
        owners = {kind.prefix: each for each in extensions.with_cells() for kind in each.cell_kinds}
        for key, own in groupby(pieces, lambda piece: piece.key):
            for owner in (each for prefix, each in owners.items() if key.startswith(prefix)):
                owner.restore_file(self._connection, place, key, (piece.data for piece in own))

    def _marker_in(self, unit: UnitOfWork) -> RestoreMarker:
        marker = unit.cell(RESTORE, RestoreMarker)
        if marker is None or marker.backup != self._backup:
            raise _overtaken()
        return marker

    def _store(self, unit: UnitOfWork, chunk: Chunk, position: int) -> None:
        marker = self._marker_in(unit)
        if marker.loaded != position:
            raise _overtaken()
        marker.loaded += len(chunk)
        unit.save_cell(RESTORE, marker)
        unit.fresh = False
        unit.load_cells(entry.key for entry in chunk if isinstance(entry, Value))
        # A producer may have used an id again since the restore began.
        taken = unit.jobs(entry.id for entry in chunk if isinstance(entry, Record))
        for entry in chunk:
            if isinstance(entry, Value):
                _put_cell(unit, entry, marker)
            elif entry.id not in taken:
                _put_job(unit, entry)

    def finish(self) -> None:
        if self._format < FORMAT and not (self.marker and self.marker.done):
            self._connection.transact(upgrade.begin)
            self._connection.upgrade()
        while not self._connection.transact(self._settle, patience=PATIENCE):
            pass

    def _settle(self, unit: UnitOfWork) -> bool:
        """Do some of what needs every job and cell in place, and return whether all is done."""
        marker = self._marker_in(unit)
        if marker.done:
            return True
        if interrupted := unit.stale_lane(WAS_RUNNING, CHUNK):  # only a restore adds to it
            lifecycle.preload(unit, interrupted)
            for job in interrupted:
                runs.conclude(unit, job, Outcome(Ending.RETURNED), Retry())
            return False
        for key in marker.cancelling:
            if (group := groups.touch(unit, key)) and group.sweep is not None:
                group.sweep = sys.maxsize  # from the top, as its jobs have new serials
        orders, saved = operations.control(unit), marker.orders or Control()
        orders.all_paused, orders.paused = saved.all_paused, saved.paused
        orders.until = saved.until
        unit.save_cell(CONTROL, orders)
        marker.done = True  # and kept, in case this dies before another connection is done
        unit.save_cell(RESTORE, marker, unit.now + REMEMBER_FOR)
        unit.hints = True
        return True


def _overtaken() -> BackupError:
    return BackupError("Another restore is writing to this store. Let that one finish.")


def _put_cell(unit: UnitOfWork, cell: Value, marker: RestoreMarker) -> None:
    kind = next((kind for kind in KINDS if cell.key.startswith(kind.prefix)), None)
    if kind is not None and kind.is_constant:
        unit.add_constant(cell.key, cell.value)
    elif kind is not None and kind.holds is Control:
        marker.orders = json.decode(cell.value, type=Control)
    else:
        is_group = kind is not None and kind.holds in (groups.Batch, groups.Chain)
        if is_group and groups.decode(cell.key, cell.value).is_busy:
            marker.cancelling.append(cell.key)
        # The workers that held these permits are not here, so their timer frees them at once.
        due = unit.now if cell.key.startswith(shares.SHARES) else cell.due
        unit.save_cell(cell.key, cell.value, due)


def _put_job(unit: UnitOfWork, saved: Record) -> None:
    job = unit.add(saved)
    job.created, job.serial = saved.created, 0
    turns.restore(unit, job)
    if job.state is State.READY:  # in format 1, a lane did not tell workers to load parts
        job.lane = ready_lane(job)
    elif job.state is State.FAILED:  # before its traceback moves to a part
        job.failure_group = job.failure_group or failures.group_of(job)
    elif job.state is State.RUNNING:
        if job.permits and not job.arrived:
            upgrade.put_first(unit, job)
        job.state, job.worker, job.claim = State.WAITING, None, 0
        job.lane, job.rank = WAS_RUNNING, 0.0


def _chunks(entries: Iterable[Value | Record], skip: int) -> Iterator[Chunk]:
    chunk: Chunk = []
    size = 0
    for entry in islice(entries, skip, None):
        chunk.append(entry)
        size += len(json.encode(entry))
        if len(chunk) == CHUNK or size > LARGEST_COMMIT:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
