"""Which store an outbox row is for, as several Apps may share one outbox."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Literal, NamedTuple

from jobkeel.engine.connection import Connection
from jobkeel.errors import JobkeelError
from jobkeel.model.ids import digest, new_id
from jobkeel.policy.cell_kinds import CellKind
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores import urls

STORE_ID = CellKind("store-id", str, in_backup=False)
LOOK_AGAIN_AFTER = 30.0
_TEXT = re.compile(r"([^|]*)\|(\w+)\|(\w+)\|(.*)", re.DOTALL)
# "maybe" is settled by whether the App defines the row's jobs.
Match = Literal["yes", "maybe", "no"]


class Target(NamedTuple):
    store_id: str  # kept in the store, so the same by any URL. Empty if the store did not answer
    server: str  # a digest of the URL's host and port
    database: str  # a digest of the kind of store, and of its database or file
    name: str  # the connection's

    def __str__(self) -> str:
        return "|".join(self)


def _target(connection: Connection, store_id: str) -> Target:
    server, database = urls.location(connection.store.description)
    return Target(store_id, digest(server)[:12], digest(database)[:12], connection.name)


def read_target(connection: Connection) -> Target:
    """It raises if the store does not answer."""
    return _target(connection, connection.unit_of_work().cell(STORE_ID.prefix, str) or "")


def target_by_url(connection: Connection) -> Target:
    return _target(connection, "")


def match(written: str, own: Target, names: Collection[str]) -> Match:
    """Whether a row is for the store `own`, which its App has under these connection names."""
    if not (parts := _TEXT.fullmatch(written)):  # release 0.1 wrote only the connection's name
        return "maybe" if written in names else "no"
    row = Target(*parts.groups())
    if row.store_id and row.store_id == own.store_id:
        return "yes"
    if row.database != own.database:
        return "no"
    if row.server == own.server:
        # With another id, the store was made anew, or "localhost" meant another machine.
        return "maybe" if row.store_id else "yes"
    return "maybe" if not row.store_id and row.name in names else "no"


class OwnTarget:
    """What a producer writes in its rows."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._target = target_by_url(connection)
        self._next_look = 0.0

    def get(self) -> str:
        if not self._target.store_id:
            self.refresh()
        return str(self._target)

    def refresh(self) -> None:
        """Read the store's id, but seldom: while it is down, each read delays a transaction."""
        if time.monotonic() >= self._next_look:
            with suppress(JobkeelError):
                self._target = _target(self._connection, self._connection.transact(_store_id))
            self._next_look = time.monotonic() + LOOK_AGAIN_AFTER


def _store_id(unit: UnitOfWork) -> str:
    if (known := unit.cell(STORE_ID.prefix, str)) is None:
        unit.save_cell(STORE_ID.prefix, known := new_id())
    return known
