"""Stored times, errors and encrypted text, as users see them."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

from msgspec import json

from jobkeel.errors import JobkeelError
from jobkeel.model.encryption import unseal_text
from jobkeel.model.records import ErrorRecord

HIDDEN = "<encrypted>"
_SEALED = "gAAAAA"  # how every Fernet token starts
Reveal = Callable[[str], str]


def hide(text: str) -> str:
    return HIDDEN if text.startswith(_SEALED) else text


def decrypt(text: str) -> str:
    if text.startswith(_SEALED):
        with suppress(JobkeelError):
            return unseal_text(text).decode()
    return hide(text)


def moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


def as_json(value: object) -> Any:
    return json.decode(json.encode(value))


class ErrorInfo(str):
    """An error as text, "ValueError: why", with its parts as attributes."""

    type: str
    message: str
    traceback: str

    @classmethod
    def of(cls, error: ErrorRecord | None, reveal: Reveal) -> Self | None:
        if error is None:
            return None
        message = reveal(error.message)
        info = cls(ErrorRecord(error.type, message))
        info.type, info.message, info.traceback = error.type, message, reveal(error.traceback)
        return info

    def to_dict(self) -> dict[str, str]:
        return {"type": self.type, "message": self.message, "traceback": self.traceback}
