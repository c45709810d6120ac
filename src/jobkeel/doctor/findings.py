"""What a check has to say."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "trouble"]


class Finding(Struct):
    check: str
    level: Level
    message: str
    connection: str | None = None
