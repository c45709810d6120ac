"""The events that a committed decision amounts to."""

from collections.abc import Iterator

from jobkeel.model.records import FINISHED, Ending, Record
from jobkeel.policy.unit_of_work import UnitOfWork

EVENTS = frozenset(
    {"enqueued", "started", "retrying", "released", "rescued", "interrupted", "queue_busy"}
    | {"suspended"}
    | {state.value for state in FINISHED}
)
_BY_ENDING = {
    Ending.FAILED: "retrying",
    Ending.TIMED_OUT: "retrying",
    Ending.RELEASED: "released",
    Ending.SUSPENDED: "suspended",
    Ending.CRASHED: "rescued",
    Ending.LOST: "rescued",
    Ending.INTERRUPTED: "interrupted",
}


def events(unit: UnitOfWork) -> Iterator[tuple[str, Record]]:
    for job_id, job in unit.after.items():
        before = unit.before.get(job_id)
        if job.finished is not None:
            if before is None or before.finished is None:
                yield job.state.value, job
        elif before is None or before.finished is not None:
            yield "enqueued", job
        elif job.runs > before.runs:
            yield _BY_ENDING[job.attempts[-1].outcome], job
