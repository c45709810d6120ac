"""The parts above the App that it uses. It loads each by name, and only when it needs it."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import Extension, WorkerServices
from jobkeel.engine.transaction import Transaction

if TYPE_CHECKING:
    from jobkeel.app.application import App

BROKER = "jobkeel.broker.relay"
SPAWN = "jobkeel.spawn.launcher"
SENTRY = "jobkeel.telemetry.sentry"
TRACES = "jobkeel.telemetry.traces"
UPLOADS = "jobkeel.csv_import.uploads"
WITH_CELLS = (f"{BROKER}:Relay", f"{UPLOADS}:Uploads")
FRAMEWORKS = {"django.db": "jobkeel.django", "sqlalchemy": "jobkeel.sqlalchemy"}
CSV_IMPORT = "csv-import"
ORPHANED_UPLOAD = "litter:"  # the prefix of the cells that list files to remove
SWEEP_INTERVAL = 60.0


def load(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


def with_cells() -> list[type[Extension]]:
    """Whatever this App's settings are, its store may hold cells of these."""
    return [load(name) for name in WITH_CELLS]


def attach(app: "App", connection: Connection) -> None:
    connection.on_deletion[CSV_IMPORT] = partial(_uploads, connection)
    for module, is_wanted in ((BROKER, app.broker), (SPAWN, app.spawn)):
        if is_wanted and not connection.inline:
            load(f"{module}:attach")(app, connection)


def instrument(app: "App") -> None:
    if "opentelemetry.sdk.trace" in sys.modules:
        load(f"{TRACES}:install")(app)
    if "sentry_sdk" in sys.modules:
        load(f"{SENTRY}:install")(app)


def _uploads(connection: Connection) -> Extension:
    return cast(Extension, load(f"{UPLOADS}:Uploads")(connection))


def start_services(app: "App", worker: WorkerServices) -> None:
    """Let outboxes and extensions start their threads in a worker."""
    for outbox in app.outboxes():
        outbox.start_sweeping(worker)
    worker.start("uploads", partial(_sweep_uploads, worker))
    for extension in (*worker.connection.extensions, *app.extensions):
        extension.serve(worker)


def _sweep_uploads(worker: WorkerServices) -> None:
    if worker.connection.store.scan_cells(ORPHANED_UPLOAD, 1):
        load(f"{UPLOADS}:sweep")(worker.connection)
    worker.closing.wait(SWEEP_INTERVAL)


def framework_transaction(tx: object) -> Transaction | None:
    """The transaction of a framework's connection or session, if `tx` is one."""
    for framework, package in FRAMEWORKS.items():
        if framework in sys.modules and (found := load(f"{package}.transaction:adapt")(tx)):
            return cast(Transaction, found)
    return None


def noop() -> None:
    """Does nothing, to show that jobs get through."""


def has_csv_extra() -> bool:
    return bool(find_spec("pyarrow") and find_spec("fsspec"))


def add_built_in_jobs(app: "App") -> None:
    app.job(noop, name="noop", http=True)
    if has_csv_extra():
        app.job(load("jobkeel.csv_import.job:csv_import"), name=CSV_IMPORT)
    app.registry.built_in.update(app.registry.by_name)
