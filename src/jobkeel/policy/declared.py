"""What workers' code says of its jobs, for programs that enqueue them by name alone."""

from collections.abc import Mapping

from jobkeel.policy.unit_of_work import UnitOfWork

DECLARED = "declared"  # for each job's name, whether it is encrypted
BY_NAME = "?"  # among a job's `sources`, until a worker has applied what its producer could not


def publish(unit: UnitOfWork, encrypted: Mapping[str, bool]) -> None:
    """It outlasts the worker, as jobs are also enqueued while none is up."""
    known = read(unit)
    if not encrypted.items() <= known.items():
        unit.save_cell(DECLARED, {**known, **encrypted})


def read(unit: UnitOfWork) -> dict[str, bool]:
    return unit.cell(DECLARED, dict[str, bool]) or {}
