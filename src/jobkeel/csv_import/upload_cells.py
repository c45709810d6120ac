"""Who owns an uploaded file. At every instant it is a job's, or on the list to be removed."""

from collections.abc import Iterable

from msgspec import Struct

from jobkeel.app.extensions import ORPHANED_UPLOAD
from jobkeel.errors import Conflict
from jobkeel.policy.unit_of_work import UnitOfWork

UPLOAD = "upload:"
TIME_TO_ARRIVE = 900.0


class Upload(Struct):
    url: str
    remove_at: float = 0.0  # if it is orphaned
    borrowed: bool = False  # it is the file of the store that this one is a copy of


def expect(unit: UnitOfWork, job_id: str, url: str) -> None:
    """List the file before it is written, so that it goes if its job never comes."""
    unit.save_cell(ORPHANED_UPLOAD + job_id, Upload(url, unit.now + TIME_TO_ARRIVE))


def adopt(unit: UnitOfWork, job_id: str) -> None:
    upload = unit.cell(ORPHANED_UPLOAD + job_id, Upload)
    if upload is None or upload.remove_at <= unit.now:
        raise Conflict("The upload took too long to reach its storage. Send it again.")
    unit.delete_cell(ORPHANED_UPLOAD + job_id)
    unit.save_cell(UPLOAD + job_id, Upload(upload.url))


def abandon(unit: UnitOfWork, job_id: str) -> None:
    """Give up on a file's job. If the job was stored after all, the file stays."""
    if upload := unit.cell(ORPHANED_UPLOAD + job_id, Upload):
        unit.save_cell(ORPHANED_UPLOAD + job_id, Upload(upload.url))


def orphan(unit: UnitOfWork, job_ids: Iterable[str]) -> None:
    """List the files of jobs that are being deleted."""
    keys = {UPLOAD + job_id: ORPHANED_UPLOAD + job_id for job_id in job_ids}
    unit.load_cells([*keys, *keys.values()])
    for owned, orphaned in keys.items():
        if upload := unit.cell(owned, Upload):
            unit.delete_cell(owned)
            if not upload.borrowed:
                unit.save_cell(orphaned, upload)
