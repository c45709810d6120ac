"""The project's App, made from `settings.JOBKEEL`."""

import sys
from collections.abc import Awaitable, Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import django
from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from jobkeel.app.application import App
from jobkeel.app.wiring import anchored
from jobkeel.django import mail, orm, transaction
from jobkeel.django.apps import serves_tasks
from jobkeel.django.databases import url_of
from jobkeel.engine.asyncify import is_in_loop
from jobkeel.engine.connection import DEFAULT, Connection
from jobkeel.engine.extension import Extension
from jobkeel.errors import ConfigurationError
from jobkeel.stores.protocol import Store
from jobkeel.transactions import inheritance

R = TypeVar("R")
APP_SETTINGS = ("URL", "BROKER", "CONNECTIONS", "OUTBOX", "SPAWN", "PREFIX", "LEASE", "MAX_SIZE")
SETTINGS = (*APP_SETTINGS, "IMPORTS", "EMAIL_BACKEND")


def own_settings() -> dict[str, Any]:
    given = getattr(settings, "JOBKEEL", {})
    if not isinstance(given, dict):
        raise ConfigurationError(f"settings.JOBKEEL must be a dict, got {type(given).__name__}")
    return given


def further_imports() -> list[str]:
    given = own_settings().get("IMPORTS", ())
    is_list = isinstance(given, Collection) and not isinstance(given, str)
    if not is_list or not all(isinstance(name, str) for name in given):
        raise ConfigurationError(
            f'JOBKEEL["IMPORTS"] must be a list of module names, got {given!r}'
        )
    return list(given)


def is_testing() -> bool:
    """From `setup_test_environment`, which also keeps mail from being sent, to its teardown."""
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


class Transactions(Extension):
    """Lets an enqueue join an `atomic` block."""

    thread_transactions = staticmethod(transaction.open_transactions)
    refuse_inherited = staticmethod(transaction.refuse_inherited)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.offload = lambda function: sync_to_async(function)()  # in the ORM's own thread

    def outbox_urls(self) -> dict[str, bool]:
        if is_testing():
            return {}
        aliases = [a for a in connections if not connections[a].settings_dict["TEST"].get("MIRROR")]
        # Another database gets its table only from `migrate --database`, as it may not be ours.
        found = {_outbox_url(a, self._folder): a == DEFAULT_DB_ALIAS for a in reversed(aliases)}
        return {url: is_default for url, is_default in reversed(found.items()) if url}


class DjangoApp(App):
    def __init__(self) -> None:
        given = own_settings()
        super().__init__(**{name.lower(): given[name] for name in APP_SETTINGS if name in given})
        self.target = "jobkeel.django:app"
        source = getattr(sys.modules.get(settings.SETTINGS_MODULE or ""), "__file__", None)
        self.source = Path(source).resolve() if source else None
        self.orms.append(orm.DjangoOrm())
        self.middleware.append(orm.around_job)
        self.extensions.append(Transactions(self.folder))
        inheritance.follow_threads(transaction.uncommitted_blocks)
        mail.add_job(self)
        self._tested: Any = None
        self._in_test: tuple[object, Connection] | None = None

    def prepare(self) -> None:
        if not apps.ready:
            django.setup()
        modules = [getattr(settings, "ROOT_URLCONF", None)] if serves_tasks() else []
        for module in filter(None, [*modules, *further_imports()]):
            import_module(module)

    def complete(self, function: Callable[[], Awaitable[R]]) -> R:
        """The job's queries must run in the caller's thread, to see its transaction."""
        return super().complete(function) if is_in_loop() else async_to_sync(function)()

    def connection(self, name: str | None = None) -> Connection:
        is_real = self._stand_in is None and (name or DEFAULT) in self.targets
        if is_real and is_testing() and self.targets[name or DEFAULT] != "sync://":
            return self._test_connection()
        return super().connection(name)

    def _open(self, name: str, target: str | Store | None) -> Connection:
        if target is None and connections[DEFAULT_DB_ALIAS].vendor != "sqlite":
            target = anchored(url_of(DEFAULT_DB_ALIAS), self.folder)
        return super()._open(name, target)

    def _test_connection(self) -> Connection:
        """Tests never reach a real store. Each has an empty one, in memory."""
        with self._opening:
            # A thread or a task that a test starts has no blocks, so the test's own are followed.
            if transaction.test_blocks(connections[DEFAULT_DB_ALIAS]):
                self._tested = connections[DEFAULT_DB_ALIAS]
            test = transaction.test_blocks(self._tested)[-1:] if self._tested else []
            if self._in_test is None or self._in_test[0] != test:
                connection = self._open(DEFAULT, "sync://")
                connection.inline = None
                self._in_test = (test, connection)
            return self._in_test[1]

    def migrate_database(self, alias: str) -> int:
        """What `manage.py migrate` does. A test's flush comes here too."""
        if is_testing():
            self._in_test = None
            return 0
        if alias == DEFAULT_DB_ALIAS:
            return self.migrate()
        url = _outbox_url(alias, self.folder)
        return self._outboxes.at(url).migrate() if url else 0


def _outbox_url(alias: str, folder: Path) -> str | None:
    """A database that has no URL gets no outbox. An enqueue in its transaction asks for one."""
    try:
        return url_of(alias, folder)
    except ConfigurationError:
        return None


try:
    app = DjangoApp()
except ImproperlyConfigured as error:
    raise ConfigurationError(
        f"Use manage.py jobkeel, or set DJANGO_SETTINGS_MODULE ({str(error).partition('.')[0]})"
    ) from None
