"""Where things are kept. Every key starts with `{prefix}:`, so all share one hash tag.

    format, serial  the version of this layout, and the last serial given out
    bodies          hash: id -> record
    stamps          hash: id -> "serial token worker", the fields that scripts read and change
    ids, expiries   sorted sets of ids: by name, and by the end of their keeping
    lane:...        a lane's unclaimed entries, by rank
    group:...       the entries of one state, queue, name and worker, for counts and searches
    label:...       the entries of one state and label
    lanes, groups   sets of the ready lanes and of the groups that are not empty
    cells           hash: key -> "due value", with cell-versions, cell-keys and cell-dues

An entry is a job's serial in 13 digits and then its id, so entries sort by serial.
"""

from collections.abc import Iterable
from functools import lru_cache

from jobkeel.model.changes import Cell, Position
from jobkeel.model.lanes import SEPARATOR
from jobkeel.model.records import Record, State, load_record

SERIAL_WIDTH = 13
LANE, GROUP = "lane:", "group:"


@lru_cache(maxsize=4096)
def group_key(state: State, queue: str, name: str, worker: str | None) -> str:
    return GROUP + SEPARATOR.join((state, queue, name, worker or ""))


def parse_group(key: bytes) -> tuple[str, State]:
    state, queue, _ = key.decode().removeprefix(GROUP).split(SEPARATOR, 2)
    return queue, State(state)


def label_key(state: State, label: str) -> str:
    # A claim does not know a job's labels, so a running job stays among the ready ones.
    return f"label:{State.READY if state is State.RUNNING else state}:{label}"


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


def cell_text(cell: Cell) -> str:
    # The server's MessagePack has no type for bytes.
    return f"{'' if cell.due is None else cell.due} {cell.value.decode('latin-1')}"


def load_cells(
    keys: Iterable[bytes], versions: Iterable[bytes | None], texts: Iterable[bytes]
) -> list[Cell]:
    cells = []
    for key, version, text in zip(keys, versions, texts, strict=True):
        if version is not None:
            due, _, value = text.partition(b" ")
            value = value.decode().encode("latin-1")
            cells.append(Cell(key.decode(), int(version), value, float(due) if due else None))
    return cells
