"""Splitting JSON into its parts without decoding them."""

from msgspec import Raw, json

read_object = json.Decoder(dict[str, Raw]).decode
read_array = json.Decoder(list[Raw]).decode


def starts_with(raw: Raw, character: bytes) -> bool:
    return memoryview(raw)[0] == character[0]


def members_of(raw: Raw) -> dict[str, Raw]:
    """A JSON object's members. Empty for any other JSON."""
    return read_object(raw) if starts_with(raw, b"{") else {}


def items_of(raw: Raw) -> list[Raw]:
    return read_array(raw) if starts_with(raw, b"[") else []
