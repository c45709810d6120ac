"""Where things are kept. Every key starts with `{prefix}:`, so all share one hash tag.

    format, serial  the version of this layout, and the last serial given out
    durable         there once the server has passed the check of durability
    job-bodies      hash: id -> record
    job-stamps      hash: id -> "serial token worker", the fields that scripts read and change
    ids, expiries   sorted sets of ids: by name, and by the end of their keeping
    lane:...        a lane's unclaimed entries, by rank
    group:...       the entries of one state, queue, name and worker, for counts and searches
    label:...       the entries of one state and label
    failure-counts  sorted set: the groups of failures, by their number of jobs
    cell-values     hash: key -> "version due value"
    cell-stamps     hash: key -> version, so that a commit can check it without reading the value
    cell-keys       sorted set of all cells' keys
    dues:...        the keys of one kind of cell, by due time. A key's kind ends at its first colon
    snapshots       the open snapshots, by deadline, each with its snapshot:... hashes

A register lists the sets of some sort that are not empty, in order of name:

    ready-lanes, due-sets, groups:all, groups:name:..., groups:worker:...

An entry is a job's serial in 13 digits and then its id, so entries sort by serial.
"""

from collections.abc import Iterable
from functools import lru_cache

from jobkeel.model.changes import Cell, Position
from jobkeel.model.lanes import READY_PREFIX, SEPARATOR, is_line
from jobkeel.model.records import Record, State, load_record

SERIAL_WIDTH = 13
LANE, GROUP, DUES = "lane:", "group:", "dues:"
ALL_GROUPS = "groups:all"
_REGISTERS = {GROUP: ALL_GROUPS, LANE + READY_PREFIX: "ready-lanes", DUES: "due-sets"}


@lru_cache(maxsize=4096)
def register_of(key: str) -> str | None:
    return next((name for start, name in _REGISTERS.items() if key.startswith(start)), None)


@lru_cache(maxsize=4096)
def group_key(state: State, queue: str, name: str, worker: str | None) -> str:
    return GROUP + SEPARATOR.join((state, queue, name, worker or ""))


def parse_group(key: bytes) -> tuple[str, State]:
    state, queue, _ = key.decode().removeprefix(GROUP).split(SEPARATOR, 2)
    return queue, State(state)


def label_key(job: Record, label: str) -> str:
    # A claim does not know a job's labels, and so cannot move it to other sets. A running job
    # therefore stays in the sets that it was claimed from: those of ready jobs, or of jobs in line.
    if is_line(job.lane) and job.state in (State.WAITING, State.RUNNING):
        return f"label:line:{label}"
    return f"label:{State.READY if job.state is State.RUNNING else job.state}:{label}"


def label_keys(states: Iterable[State], label: str) -> list[str]:
    """The sets that can hold a job with this label in one of these states."""
    shared = {State.WAITING: (State.WAITING, "line"), State.RUNNING: (State.READY, "line")}
    return list({f"label:{part}:{label}" for s in states for part in shared.get(s, (s,))})


def dues_key(cell_key: str) -> str:
    return DUES + cell_key[: cell_key.find(":") + 1]


def stamp_of(job: Record, serial: str) -> str:
    return f"{serial} {job.token} {job.worker or ''}"


def load_jobs(stamps: Iterable[bytes | None], bodies: Iterable[bytes]) -> list[Record]:
    jobs = []
    for stamp, body in zip(stamps, bodies, strict=True):
        if stamp is not None:
            serial, token, worker = stamp.split(b" ", 2)
            jobs.append(load_record(body, int(serial), int(token), worker.decode() or None))
    return jobs


def load_positions(lanes: Iterable[tuple[bytes, list[bytes]]]) -> list[Position]:
    """From each lane's key, and its entries and their scores in turn."""
    return [
        Position(float(rank), int(entry[:SERIAL_WIDTH]), key[len(LANE) :].decode())
        for key, flat in lanes
        for entry, rank in zip(flat[::2], flat[1::2], strict=True)
    ]


def pack_cell(cell: Cell) -> bytes:
    return f"{cell.version} {'' if cell.due is None else cell.due} ".encode() + cell.value


def load_cells(keys: Iterable[str], packed: Iterable[bytes | None]) -> list[Cell]:
    cells = []
    for key, data in zip(keys, packed, strict=True):
        if data is not None:
            version, due, value = data.split(b" ", 2)
            cells.append(Cell(key, int(version), value, float(due) if due else None))
    return cells
