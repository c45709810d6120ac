"""Submissions that are too large for one commit.

The commit that accepts one stores its first jobs, and the rest as pieces. So it is whole or
absent. Later commits turn a piece at a time into jobs: the producer's, or a worker's if the
producer dies. Until then, its groups know that jobs are still coming, and wait for them.
"""

from msgspec import Raw, Struct, json

from jobkeel.model.changes import CHUNK_BYTES
from jobkeel.model.plans import Plan, drafts
from jobkeel.model.records import Place, Record
from jobkeel.policy import groups
from jobkeel.policy.unit_of_work import UnitOfWork

STAGED, PIECE = "staged:", "piece:"
MOST_AT_ONCE = 5000  # jobs
PIECE_SIZE = 2000
PRODUCER_FIRST = 3.0  # seconds for which workers leave the next piece to the producer
Entry = tuple[Plan, tuple[Place, ...]]


class Staged(Struct):
    pieces: int
    fresh: bool
    stored: int = 0


def _size(plan: Plan) -> int:
    return 1 if isinstance(plan, Record) else max(1, sum(1 for _ in drafts([plan])))


def put_off(unit: UnitOfWork, plan: Plan, places: tuple[Place, ...]) -> bool:
    """Leave a plan for a later commit, and return True.

    Return False in a caller's transaction, and for a group that is too large for one piece.
    """
    if unit.joined or (size := _size(plan)) > PIECE_SIZE:
        return False
    unit.put_off.append((json.encode((plan, places)), size))
    _expect(unit, places, size)
    return True


def _expect(unit: UnitOfWork, places: tuple[Place, ...], jobs: int) -> None:
    for place in places:
        is_counted = place.group.startswith(groups.BATCH) or place is places[-1]
        if is_counted and (group := groups.touch(unit, place.group)):
            group.coming += jobs


def write_pieces(unit: UnitOfWork) -> None:
    key, pieces = STAGED + unit.new_id(), list[list[Raw]]()
    jobs, size = PIECE_SIZE, 0
    for entry, count in unit.put_off:
        if jobs >= PIECE_SIZE or size > CHUNK_BYTES // 2:
            pieces.append([])
            jobs = size = 0
        pieces[-1].append(Raw(entry))
        jobs, size = jobs + count, size + len(entry)
    for number, piece in enumerate(pieces):
        unit.add_constant(_piece_key(key, number), piece)
    unit.expect_new_cell(key)
    unit.save_cell(key, Staged(len(pieces), unit.fresh), _next_due(unit))
    unit.put_off, unit.staged = [], key


def _next_due(unit: UnitOfWork) -> float:
    return unit.now + (PRODUCER_FIRST if unit.stores_pieces else 0.0)


def _piece_key(key: str, number: int) -> str:
    return f"{PIECE}{key.removeprefix(STAGED)}:{number}"


def take_piece(unit: UnitOfWork, key: str) -> list[Entry] | None:
    staged = unit.cell(key, Staged)
    if staged is None:
        return None
    piece = _piece_key(key, staged.stored)
    entries = unit.stale_cell(piece, list[Entry]) or []  # deleting it checks that it is there
    unit.delete_constant(piece)
    staged.stored += 1
    unit.save_cell(key, staged if staged.stored < staged.pieces else None, _next_due(unit))
    unit.fresh &= staged.fresh
    unit.load_cells(place.group for _, places in entries for place in places)
    for plan, places in entries:
        _expect(unit, places, -_size(plan))
    if staged.fresh:
        return entries
    taken = unit.jobs(plan.id for plan, places in entries if not places)
    return [entry for entry in entries if entry[0].id not in taken]
