"""The jobs that every worker knows."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkeel.app.application import App


def noop() -> None:
    """Does nothing, to show that jobs get through."""


def register(app: "App") -> None:
    app.job(noop, name="noop", http=True)
    if find_spec("pyarrow") and find_spec("fsspec"):
        from jobkeel.csv_import.job import csv_import

        app.job(csv_import, name="csv-import")
    app.registry.built_in.update(app.registry.by_name)
