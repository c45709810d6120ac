"""Running a schedule on request."""

from starlette.exceptions import HTTPException

from jobkeel.app.application import App
from jobkeel.errors import JobFailed


def run_now(app: App, name: str) -> str:
    """Enqueue the schedule's work once, and return its id."""
    schedule = next((each for each in app.schedules if each.name == name), None)
    if schedule is None:
        raise HTTPException(404, f"There is no schedule {name!r}.")
    try:
        return schedule.run_now()
    except JobFailed as failure:  # sync:// has run it, and the job's state shows how that went
        return str(failure.info.id)
