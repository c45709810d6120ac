"""What the dashboard's buttons do. Each says what it did, on the page that it came from."""

from collections.abc import Callable

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.client import stored_schedules
from jobkeel.errors import WrongState
from jobkeel.handles.steps import name_or_number
from jobkeel.policy import operations
from jobkeel.web import schedules
from jobkeel.web.dashboard import failures
from jobkeel.web.dashboard.login import Field, from_own_page
from jobkeel.web.dashboard.rendering import go_to
from jobkeel.web.site import TheSite
from jobkeel.wording import counted

router = APIRouter()
Button = Callable[[App, str], str]  # from the button's target to the notice


def _saying(notice: str, act: Callable[[App, str], object]) -> Button:
    def button(app: App, target: str) -> str:
        act(app, target)
        return notice

    return button


def _with_the_rest(notice: str, result: failures.Result) -> str:
    """The notice, and what became of the jobs that were counted but not acted on."""
    parts = [notice] if result.done or not (result.gone or result.refused) else []
    if result.gone:
        parts.append(f"{counted(result.gone, 'job')} had already been retried or deleted.")
    if result.refused:
        parts.append(f"Left {counted(result.refused, 'job')} as failed. {result.reason}")
    return " ".join(parts)


def _retry_failed(app: App, target: str) -> str:
    result = failures.act(app, target, operations.retry)
    app.run_inline_jobs()
    return _with_the_rest(f"{counted(result.done, 'job')} will run again.", result)


def _delete_failed(app: App, target: str) -> str:
    result = failures.act(app, target, operations.delete)
    return _with_the_rest(f"Deleted {counted(result.done, 'job')}.", result)


def _resume_all(app: App, _: str) -> str:
    for connection in app.connections():
        connection.transact(operations.end_pause_of_all)
    if paused := sorted(app.paused().paused):
        return f"Resumed all but those that were paused on their own: {', '.join(paused)}."
    return "All queues were resumed."


def _run_schedule(app: App, target: str) -> str:
    """The target begins with an id for the work, so that a form sent twice enqueues it once."""
    id, _, identity = target.partition(" ")
    return _enqueued(schedules.run_now(schedules.find(app, identity), id))


def _run_stored(app: App, target: str) -> str:
    id, _, name = target.partition(" ")
    return _enqueued(schedules.run_stored(app, name, id))


def _pausing_stored(paused: bool) -> Callable[[App, str], None]:
    return lambda app, name: stored_schedules.set_paused(
        app, schedules.find_stored(app, name), paused
    )


def _enqueued(run: schedules.Run) -> str:
    return f"Nothing new was enqueued: job {run.id} has its key." if run.duplicate else "Enqueued."


def _retry_from(app: App, target: str) -> str:
    step, _, job_id = target.partition(" ")
    app.retry(job_id, from_step=name_or_number(step))
    return "The job will run again from that step."


BUTTONS: dict[str, Button] = {
    "retry": _saying("The job will run again.", App.retry),
    "retry-from": _retry_from,
    "cancel": _saying("The job was cancelled.", App.cancel),
    "delete": _saying("The job was deleted.", App.forget),
    "retry-failed": _retry_failed,
    "delete-failed": _delete_failed,
    "cancel-batch": _saying("The batch was cancelled.", App.cancel_batch),
    "pause": _saying("The queue is paused. Running jobs will finish.", App.pause),
    "resume": _saying("The queue was resumed.", App.resume),
    "pause-all": _saying("All queues are paused.", lambda app, _: app.pause()),
    "resume-all": _resume_all,
    "pause-limit": _saying("The limit is paused.", lambda app, key: app.pause(limit=key)),
    "resume-limit": _saying("The limit was resumed.", lambda app, key: app.resume(limit=key)),
    "reset-limit": _saying("The code's count applies.", lambda app, key: app.set_limit(key, None)),
    "run-stored": _run_stored,
    "pause-stored": _saying("The schedule is paused.", _pausing_stored(True)),
    "resume-stored": _saying("The schedule was resumed.", _pausing_stored(False)),
    "delete-stored": _saying("The schedule was deleted.", App.delete_schedule),
    "run-schedule": _run_schedule,
}


@router.post("/actions/{name}", dependencies=[Depends(from_own_page)])
def press(
    request: Request, site: TheSite, name: str, target: Field = "", back: Field = "/"
) -> Response:
    if name not in BUTTONS:
        raise HTTPException(404, "There is no such action.")
    try:
        return go_to(request, back, BUTTONS[name](site.app, target))
    except WrongState as error:
        return go_to(request, back, str(error))
