"""Changes as the commit script takes them: what to check, then one command for each key."""

from collections import defaultdict
from functools import lru_cache

from jobkeel.model.changes import Cell, Changes
from jobkeel.model.grouping import failure_tallies
from jobkeel.model.records import Record, encode_record
from jobkeel.stores.redis.layout import (
    LANE,
    SERIAL_WIDTH,
    dues_key,
    group_key,
    label_key,
    pack_cell,
    register_of,
    stamp_of,
)

Members = defaultdict[str, list[str | int]]  # by key

# Most jobs of a commit share their rank and their expiry, and writing out a float is slow.
_score = lru_cache(maxsize=64)(repr)


class Commit:
    def __init__(self, changes: Changes) -> None:
        # A hash, its fields, their expected values (False for absent), and True if only read.
        self._checks: list[tuple[object, ...]] = []
        # A command, its key, its values, and the register that lists the key if it may be emptied.
        self._writes: list[tuple[object, ...]] = []
        self._grown: dict[str, str] = {}  # the sets that gain members, with their registers
        self._cell_values: list[str | bytes] = []  # keys and values in turn
        self._leaving: Members = defaultdict(list)
        self._joining: Members = defaultdict(list)
        self._arriving: Members = defaultdict(list)  # new jobs by number, as they lack serials
        self._bodies: list[str | bytes] = []  # ids and bodies in turn
        self._new_ids = [job.id for job in changes.added]
        self._new_stamps = [stamp_of(job, "") for job in changes.added]  # the script adds serials
        # A full server takes no new work, but lets workers finish what it has.
        self._is_intake = bool(changes.added) and not changes.replaced and not changes.deleted
        self._failure_tallies = failure_tallies(
            changes.added + [job for _, job in changes.replaced],
            changes.deleted + [before for before, _ in changes.replaced],
        )
        if changes.added:
            self._add(changes.added)
        if changes.replaced or changes.deleted:
            self._remove([before for before, _ in changes.replaced] + changes.deleted)
            self._replace([job for _, job in changes.replaced])
            self._delete([job.id for job in changes.deleted])
        if changes.old_cells or changes.new_cells:
            self._change_cells(changes.old_cells, changes.new_cells)
        if changes.read_cells:
            versions = [v is not None and str(v) for v in changes.read_cells.values()]
            self._checks.append(("cell-stamps", list(changes.read_cells), versions, True))
        self._tokens: dict[str, str | bool] = {}
        for id, token in changes.read_jobs.items():
            self._tokens[id] = token is not None and str(token)
        self.fills_lanes = False
        self._finish()

    def arguments(self, channel: str | None) -> tuple[object, ...]:
        new = self._new_ids, self._new_stamps, self._arriving
        checks = self._checks, self._tokens
        rest = self._is_intake, channel or False, self._failure_tallies, len(self._bodies)
        return *checks, self._writes, self._grown, *new, *rest

    def values(self) -> list[str | bytes]:
        """What is large. Lua hashes every byte of a string, so packing would double its work."""
        return self._bodies + self._cell_values

    def _file(self, job: Record, entry: str | int, sets: Members) -> None:
        self._bodies += job.id, encode_record(job)
        sets[group_key(job.state, job.queue, job.name, job.worker)] += "0", entry
        if job.finished is None and job.worker is None:
            sets[LANE + job.lane] += _score(job.rank), entry
        if job.expires is not None:
            self._joining["expiries"] += _score(job.expires), job.id
        if job.has_labels:
            for label in job.labels:
                sets[label_key(job, label)] += "0", entry

    def _add(self, jobs: list[Record]) -> None:
        self._checks.append(("job-stamps", self._new_ids, [False] * len(jobs)))
        ids = self._joining["ids"]
        for number, job in enumerate(jobs, 1):
            ids += "0", job.id
            self._file(job, number, self._arriving)

    def _remove(self, jobs: list[Record]) -> None:
        """Check that the jobs are as they were read, and take them out of their sets."""
        leaving, stamps = self._leaving, []
        for job in jobs:
            serial = str(job.serial).zfill(SERIAL_WIDTH)
            entry = serial + job.id
            stamps.append(stamp_of(job, serial))
            leaving[group_key(job.state, job.queue, job.name, job.worker)].append(entry)
            if job.finished is None and job.worker is None:
                leaving[LANE + job.lane].append(entry)
            if job.expires is not None:
                leaving["expiries"].append(job.id)
            if job.has_labels:
                for label in job.labels:
                    leaving[label_key(job, label)].append(entry)
        self._checks.append(("job-stamps", [job.id for job in jobs], stamps))

    def _replace(self, jobs: list[Record]) -> None:
        stamps: list[str] = []
        for job in jobs:
            serial = str(job.serial).zfill(SERIAL_WIDTH)
            stamps += job.id, stamp_of(job, serial)
            self._file(job, serial + job.id, self._joining)
        self._writes.append(("HSET", "job-stamps", stamps))

    def _delete(self, ids: list[str]) -> None:
        self._writes += ("HDEL", "job-stamps", ids), ("HDEL", "job-bodies", ids)
        self._leaving["ids"] += ids

    def _change_cells(self, old: list[Cell], new: list[Cell]) -> None:
        expected: dict[str, str | bool] = {cell.key: False for cell in new}
        expected.update((cell.key, str(cell.version)) for cell in old)
        self._checks.append(("cell-stamps", list(expected), list(expected.values())))
        gone = list({cell.key for cell in old} - {cell.key for cell in new})
        self._leaving["cell-keys"] += gone
        for cell in old:  # one that was not read may have a due time that it does not show
            self._leaving[dues_key(cell.key)].append(cell.key)
        versions: list[str] = []
        for cell in new:
            versions += cell.key, str(cell.version)
            self._cell_values += cell.key, pack_cell(cell)
            self._joining["cell-keys"] += "0", cell.key
            if cell.due is not None:
                self._joining[dues_key(cell.key)] += repr(cell.due), cell.key
        self._writes += ("HDEL", "cell-stamps", gone), ("HDEL", "cell-values", gone)
        self._writes.append(("HSET", "cell-stamps", versions))

    def _finish(self) -> None:
        writes = self._writes
        for key, members in self._leaving.items():
            writes.append(("ZREM", key, members, register_of(key) or False))
        for key, members in self._joining.items():
            writes.append(("ZADD", key, members))
        for key in (*self._joining, *self._arriving):
            if key.startswith(LANE):
                self.fills_lanes = True
            if register := register_of(key):
                self._grown[key] = register
