"""Uploaded files, which live as long as their jobs."""

from typing import TYPE_CHECKING

from jobkeel.connection import Connection

if TYPE_CHECKING:
    from jobkeel.app.application import App


def attach(app: "App", connection: Connection) -> None:
    pass
