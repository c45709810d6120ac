"""Uploaded files, which live as long as their jobs."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.app.extensions import CSV_IMPORT, ORPHANED_UPLOAD
from jobkeel.csv_import import upload_cells
from jobkeel.csv_import.upload_cells import UPLOAD, Upload
from jobkeel.engine.connection import DEFAULT, Connection
from jobkeel.engine.extension import Extension
from jobkeel.errors import ConfigurationError, StoreUnavailable, needing_extra
from jobkeel.model.cells import cell_value
from jobkeel.model.ids import new_id
from jobkeel.policy.cell_kinds import CellKind
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.stores import urls
from jobkeel.stores.url_errors import redact, scrub

log = logging.getLogger("jobkeel")
PAGE = 200
PIECE = 2**20  # bytes


class Uploads(Extension):
    """Removes the file of a deleted job. Only a commit that deletes a CSV import loads it."""

    cell_kinds = (CellKind(UPLOAD, Upload), CellKind(ORPHANED_UPLOAD, Upload, in_backup=False))

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @staticmethod
    def copy_cell(value: Raw) -> Raw:
        return Raw(json.encode(replace(json.decode(value, type=Upload), borrowed=True)))

    @staticmethod
    def read_file(value: Raw) -> Iterator[bytes]:
        url = json.decode(value, type=Upload).url
        try:
            with open_file(url) as file:
                yield file.read(PIECE)  # an empty file has a piece too
                yield from _pieces(file)
        except FileNotFoundError:  # its job may have been deleted since the snapshot
            log.warning("The backup lacks an upload that is not at %s.", redact(url))
        except Exception as error:  # each file system has errors of its own
            reason = scrub(str(error), url)
            raise StoreUnavailable(f"Cannot read the upload {redact(url)}: {reason}") from None

    @staticmethod
    def restore_file(connection: Connection, place: str, key: str, pieces: Iterable[bytes]) -> None:
        job_id, upload = key.removeprefix(UPLOAD), connection.unit_of_work().cell(key, Upload)
        if upload is None or _is_own(upload, place):
            return
        discard(connection, job_id)  # what a restore that died had begun to write
        # The name is new, as the original store or another copy may use the same place.
        _write(connection, place, job_id, new_id(), pieces)
        connection.transact(partial(upload_cells.adopt, job_id=job_id))

    def before_commit(self, unit: UnitOfWork) -> None:
        upload_cells.orphan(unit, _deleted_imports(unit))

    def after_commit(self, unit: UnitOfWork) -> None:
        keys = [ORPHANED_UPLOAD + job_id for job_id in _deleted_imports(unit)]
        _remove(self._connection, {key: file for key in keys if (file := unit.cell(key, Upload))})


def _is_own(upload: Upload, place: str) -> bool:
    """Whether the file is this store's alone, and is there where its files go."""
    if upload.borrowed or not upload.url.startswith(f"{place}/"):
        return False
    try:
        open_file(upload.url).close()
    except Exception:  # writing it again is always safe
        return False
    return True


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, PIECE), b"")


def _deleted_imports(unit: UnitOfWork) -> list[str]:
    return [job_id for job_id in unit.deleted if unit.after[job_id].name == CSV_IMPORT]


def sweep(connection: Connection) -> None:
    """Remove the files that a process listed, and died before it could remove or hand over."""
    before = None
    while cells := connection.store.scan_cells(ORPHANED_UPLOAD, PAGE, before):
        listed = {cell.key: cell_value(cell, Upload) for cell in cells}
        now, before = connection.clock.now(), cells[-1].key
        _remove(connection, {key: file for key, file in listed.items() if file.remove_at <= now})


def _remove(connection: Connection, files: dict[str, Upload]) -> None:
    removed = []
    for key, file in files.items():
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                if "://" in file.url:
                    filesystem, path = _locate(file.url)
                    filesystem.rm_file(path)
                else:
                    Path(file.url).unlink()
        except Exception as error:  # each file system has errors of its own
            log.warning("Cannot remove an upload yet: %s", scrub(str(error), file.url))
        else:
            removed.append(key)
    if removed:
        connection.transact(lambda unit: unit.delete_cells(removed))


def _locate(url: str) -> tuple[Any, str]:
    with needing_extra("A file at a URL", "csv"):
        from fsspec.core import url_to_fs
    filesystem, path = url_to_fs(url)
    return filesystem, path


def open_file(url: str) -> BinaryIO:
    if "://" not in url:
        return Path(url).open("rb")
    filesystem, path = _locate(url)
    file: BinaryIO = filesystem.open(path, "rb")
    return file


def storage(app: App, given: str | None) -> str:
    """Where uploads go: as given, else beside the SQLite file, else in the project's folder."""
    place = given or settings.environment("UPLOADS")
    if place and "://" not in (local := place.removeprefix("file://")):
        place = local
    if place and "://" in place:
        try:
            _locate(place)
        except Exception as error:
            reason = scrub(str(error), place)
            raise ConfigurationError(f"Cannot use {redact(place)}: {reason}") from None
        return place.rstrip("/")
    if place:
        return str(app.folder / Path(place).expanduser())
    target = app.targets[DEFAULT]
    if isinstance(target, str) and urls.kind_of(target) == "sqlite":
        return f"{urls.sqlite_path(target)}-uploads"
    try:
        return str(settings.private_folder(app.source, app.folder) / "uploads")
    except ConfigurationError:
        raise ConfigurationError(
            "The project's folder cannot hold uploads. Set JOBKEEL_UPLOADS to a folder or an "
            "fsspec URL that every worker reaches."
        ) from None


def save(connection: Connection, place: str, job_id: str, source: BinaryIO) -> None:
    """Store a job's file. It is removed again unless the job's submission adopts it."""
    _write(connection, place, job_id, job_id, _pieces(source))


def _write(
    connection: Connection, place: str, job_id: str, name: str, pieces: Iterable[bytes]
) -> None:
    url = f"{place}/{name}.csv"
    connection.transact(partial(upload_cells.expect, job_id=job_id, url=url))
    try:
        if "://" in place:
            filesystem, path = _locate(url)
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            with filesystem.open(path, "wb") as target:
                for piece in pieces:
                    target.write(piece)
        else:
            Path(place).mkdir(mode=0o700, parents=True, exist_ok=True)
            with Path(url).open("xb") as target:
                for piece in pieces:
                    target.write(piece)
                target.flush()
                os.fsync(target.fileno())
    except Exception as error:
        log.error("Cannot store an upload: %s", scrub(str(error), url))
        raise StoreUnavailable("The storage for uploads refused the file.") from None


def discard(connection: Connection, job_id: str) -> None:
    """Remove a saved file, unless its job was stored."""
    connection.transact(partial(upload_cells.abandon, job_id=job_id))
    if file := connection.unit_of_work().cell(ORPHANED_UPLOAD + job_id, Upload):
        _remove(connection, {ORPHANED_UPLOAD + job_id: file})


def location(connection: Connection, job_id: str) -> str | None:
    file = connection.unit_of_work().cell(UPLOAD + job_id, Upload)
    return file.url if file else None
