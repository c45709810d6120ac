"""The stored form of a cell's value."""

import random
from typing import TypeVar

from msgspec import Raw, Struct, json

from jobkeel.model.changes import Cell
from jobkeel.model.records import decode_stored

T = TypeVar("T")
_versions = random.SystemRandom()


class Envelope(Struct, array_like=True, omit_defaults=True):
    """A cell's stored value. A decision that keeps losing races reserves its cells for a while."""

    value: Raw
    reserved_until: float = 0.0
    reserved_by: str = ""


_decode_envelope = json.Decoder(Envelope).decode
_fields = json.Decoder(dict[str, Raw]).decode


def envelope_of(cell: Cell) -> Envelope:
    return _decode_envelope(cell.value)


def cell_value(cell: Cell, kind: type[T]) -> T:
    return decode_stored(envelope_of(cell).value, kind)


def with_newer_fields(value: object, stored: Raw | None) -> bytes:
    """The value as JSON, with the stored fields that only a later release knows."""
    data = json.encode(value)
    if stored is None or not isinstance(value, Struct) or not data.startswith(b"{"):
        return data
    known = {*value.__struct_encode_fields__, value.__struct_config__.tag_field}
    newer = {name: raw for name, raw in _fields(stored).items() if name not in known}
    return json.encode(newer | _fields(data)) if newer else data


def new_cell(key: str, value: object, due: float | None) -> Cell:
    envelope = value if isinstance(value, Envelope) else Envelope(Raw(json.encode(value)))
    return Cell(key, _versions.randrange(1, 2**62), json.encode(envelope), due)
