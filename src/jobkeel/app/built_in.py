"""The jobs that every worker knows."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from jobkeel.csv_import.uploads import CSV_IMPORT

if TYPE_CHECKING:
    from jobkeel.app.application import App


def noop() -> None:
    """Does nothing, to show that jobs get through."""


def has_csv_extra() -> bool:
    return bool(find_spec("pyarrow") and find_spec("fsspec"))


def register(app: "App") -> None:
    app.job(noop, name="noop", http=True)
    if has_csv_extra():
        from jobkeel.csv_import.job import csv_import

        app.job(csv_import, name=CSV_IMPORT)
    app.registry.built_in.update(app.registry.by_name)
