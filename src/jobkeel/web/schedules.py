"""Finding a schedule, and running it on request."""

from typing import NamedTuple

from starlette.exceptions import HTTPException

from jobkeel.app.application import App
from jobkeel.definitions.schedules import Schedule
from jobkeel.errors import JobFailed


class Run(NamedTuple):
    id: str
    duplicate: bool  # another job holds its unique key, and nothing was enqueued


def find(app: App, wanted: str) -> Schedule:
    found = app.schedules.matching(wanted)
    if not found:
        raise HTTPException(404, f"There is no schedule {wanted!r}.")
    if len(found) > 1:
        choices = " or ".join(repr(each.identity) for each in found)
        raise HTTPException(409, f"Several schedules are named {wanted!r}. Ask for {choices}.")
    return found[0]


def run_now(schedule: Schedule, id: str | None = None) -> Run:
    """Enqueue the schedule's work. Requests with one `id` enqueue it only once."""
    try:
        handle = schedule.work.enqueue(id=id)
    except JobFailed as failure:  # sync:// has run it, and the job's state shows how that went
        return Run(str(failure.info.id), False)
    return Run(handle.id, bool(handle.duplicate) and handle.id != id)
