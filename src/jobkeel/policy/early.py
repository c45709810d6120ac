"""Writing a commit's large values ahead of it, so that no single write is huge.

Only constant cells go ahead, and nothing points to them until the commit itself. Each write has
a list of its cells, whose timer deletes them if that commit never comes.
"""

from collections.abc import Iterator

from msgspec import Struct

from jobkeel.model.cells import new_cell
from jobkeel.model.changes import CHUNK, CHUNK_BYTES, CONSTANT, Cell, Changes
from jobkeel.model.ids import new_id
from jobkeel.model.parts import LARGE
from jobkeel.policy.unit_of_work import UnitOfWork

EARLY = "early:"
TIME_TO_COMMIT = 600.0


class Written(Struct):
    keys: list[str]


def split(changes: Changes, now: float) -> Iterator[Changes]:
    """The commits to make in place of this one. Nothing takes effect until the last."""
    large = [c for c in changes.new_cells if c.version == CONSTANT and len(c.value) > LARGE]
    if sum(len(cell.value) for cell in large) <= CHUNK_BYTES:
        yield changes
        return
    lists: list[Cell] = []
    for chunk in _chunks(large):
        written = Written([cell.key for cell in chunk])
        lists.append(new_cell(EARLY + new_id(), written, now + TIME_TO_COMMIT))
        yield Changes(new_cells=[lists[-1], *chunk])
    keys = {cell.key for cell in large}
    changes.new_cells = [cell for cell in changes.new_cells if cell.key not in keys]
    changes.old_cells = sorted(changes.old_cells + lists, key=lambda cell: cell.key)
    yield changes


def _chunks(cells: list[Cell]) -> Iterator[list[Cell]]:
    chunk: list[Cell] = []
    size = 0
    for cell in cells:
        if chunk and size + len(cell.value) > CHUNK_BYTES // 2:
            yield chunk
            chunk, size = [], 0
        chunk.append(cell)
        size += len(cell.value)
    yield chunk


def on_timers(unit: UnitOfWork, keys: list[str]) -> None:
    for key in keys[: CHUNK // 100]:
        for written in (unit.cell(key, Written) or Written([])).keys:
            unit.delete_constant(written)
        unit.delete_cell(key)
