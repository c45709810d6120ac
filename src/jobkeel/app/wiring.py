"""Making an App's connections and outboxes from its settings. Each is opened at its first use."""

import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jobkeel.app import extensions, settings
from jobkeel.engine.clock import VirtualClock
from jobkeel.engine.connection import DEFAULT, Connection
from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import ConfigurationError
from jobkeel.stores import urls
from jobkeel.stores.protocol import Store
from jobkeel.stores.url_errors import redact

if TYPE_CHECKING:
    from jobkeel.app.application import App
    from jobkeel.transactions.outbox import Outbox

T = TypeVar("T")
Target = str | Store | None  # None for the default store


def calling_file(app_class: type) -> Path | None:
    """The file of the code that is making the App."""
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__init__" and frame.f_back is not None:
        if not isinstance(frame.f_locals.get("self"), app_class):
            break
        frame = frame.f_back
    source = frame.f_globals.get("__file__")
    return Path(source).resolve() if source and not source.startswith("<") else None


def anchored(target: T, folder: Path) -> T | str:
    return urls.anchored(target, folder) if isinstance(target, str) else target


def targets(url: Target, named: Mapping[str, str | Store], folder: Path) -> dict[str, Target]:
    """Each connection's URL or store, checked."""
    if url and DEFAULT in named:
        raise ConfigurationError("Give the default connection as url or in connections, not both")
    given: dict[str, Target] = {DEFAULT: url or settings.environment("URL"), **named}
    found = {name: anchored(target, folder) for name, target in given.items()}
    for target in found.values():
        if isinstance(target, str):
            urls.kind_of(target)
        elif target is not None and not hasattr(target, "commit"):
            raise ConfigurationError(f"Expected a URL or a store, got {type(target).__name__}")
    return found


def open_connection(app: "App", name: str, target: Target) -> Connection:
    if target is None:
        target = f"sqlite:///{settings.private_folder(app.source, app.folder) / 'jobs.db'}"
    store = urls.open_store(target, app.prefix) if isinstance(target, str) else target
    connection = Connection(name, store)
    if isinstance(target, str) and urls.kind_of(target) == "sync":
        from jobkeel.runtime.inline import Inline

        connection.clock, connection.inline = VirtualClock(), Inline(app, connection)
    elif isinstance(target, str):
        connection.address = store.description  # a custom store's may not be unique
    connection.hooks_for = app.registry.hook_drafts
    connection.extensions.append(AfterCommit(partial(app.listeners.observe, connection)))
    extensions.attach(app, connection)
    app.instrument()
    return connection


class Outboxes:
    def __init__(self, app: "App", opening: "threading.RLock") -> None:
        if app.outbox and urls.kind_of(app.outbox) not in ("sqlite", "postgres", "mysql"):
            raise ConfigurationError(
                "outbox must be the URL of the application's SQL database, "
                f"got {redact(app.outbox)!r}"
            )
        self._app, self._opening = app, opening
        self._by_url: dict[str, Outbox] = {}

    def find(self, *, to_migrate: bool) -> "list[Outbox]":
        app = self._app
        named = {url: own for each in app.extensions for url, own in each.outbox_urls().items()}
        if app.outbox:
            named = named | {app.outbox: True}
        found = []
        for url, is_own in named.items():
            if is_own or not to_migrate:
                # A database that jobkeel has no driver for cannot have been given a table.
                with suppress(*() if is_own else (ConfigurationError,)):
                    found.append(self.at(url))
        return found

    def at(self, url: str) -> "Outbox":
        from jobkeel.transactions.outbox import Outbox

        app = self._app
        with self._opening:
            if url not in self._by_url:
                self._by_url[url] = Outbox(
                    anchored(url, app.folder), app.prefix, app.connections, app.registry.by_name
                )
            return self._by_url[url]

    def close(self) -> None:
        for outbox in self._by_url.values():
            outbox.close()
