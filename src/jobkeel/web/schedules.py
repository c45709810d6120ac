"""Finding a schedule, and running it on request."""

from typing import NamedTuple

from starlette.exceptions import HTTPException

from jobkeel.app.application import App
from jobkeel.client import stored_schedules
from jobkeel.client.stored_schedules import StoredSchedule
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


def stored_page(
    app: App, prefix: str, cursor: str, limit: int
) -> tuple[list[StoredSchedule], str | None]:
    """A page of stored schedules, and the cursor of the next if there is one."""
    found = app.stored_schedules(prefix, limit=limit + 1, after=cursor or None)
    return found[:limit], found[limit - 1].name if len(found) > limit else None


def find_stored(app: App, name: str) -> StoredSchedule:
    if (found := stored_schedules.find(app, name)) is None:
        raise HTTPException(404, f"There is no stored schedule {name!r:.200}.")
    return found


def run_stored(app: App, name: str, id: str | None = None) -> Run:
    """Like `run_now`, for a stored schedule."""
    receipt = stored_schedules.run_now(app, find_stored(app, name), id)
    return Run(receipt.id, bool(receipt.duplicate) and receipt.id != id)
