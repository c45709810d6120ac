"""What the dashboard's buttons do. Each says what it did, on the page that it came from."""

from collections.abc import Callable
from typing import NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.errors import WrongState
from jobkeel.web import schedules
from jobkeel.web.dashboard import failures
from jobkeel.web.dashboard.login import Field, from_own_page
from jobkeel.web.dashboard.rendering import go_to
from jobkeel.web.site import TheSite
from jobkeel.wording import counted

router = APIRouter()


class Button(NamedTuple):
    """`act` takes the App and the button's target. A count that it returns fills in `done`."""

    act: Callable[[App, str], object]
    done: str


BUTTONS = {
    "retry": Button(App.retry, "The job will run again."),
    "cancel": Button(App.cancel, "The job was cancelled."),
    "delete": Button(App.forget, "The job was deleted."),
    "retry-group": Button(failures.retry_group, "{} will run again."),
    "delete-group": Button(failures.delete_group, "Deleted {}."),
    "retry-failed": Button(lambda app, _: app.retry_all(), "{} will run again."),
    "delete-failed": Button(lambda app, _: app.forget_all(state="failed"), "Deleted {}."),
    "retry-batch": Button(App.retry_batch, "{} will run again."),
    "cancel-batch": Button(App.cancel_batch, "The batch was cancelled."),
    "pause": Button(App.pause, "The queue is paused. Running jobs will finish."),
    "resume": Button(App.resume, "The queue was resumed."),
    "pause-all": Button(lambda app, _: app.pause(), "All queues are paused."),
    "resume-all": Button(lambda app, _: app.resume(), "All queues were resumed."),
    "run-schedule": Button(schedules.run_now, "Enqueued."),
}


@router.post("/actions/{name}", dependencies=[Depends(from_own_page)])
def press(
    request: Request, site: TheSite, name: str, target: Field = "", back: Field = "/"
) -> Response:
    if name not in BUTTONS:
        raise HTTPException(404, "There is no such action.")
    act, done = BUTTONS[name]
    try:
        result = act(site.app, target)
    except WrongState as error:
        return go_to(request, back, str(error))
    notice = done.format(counted(result, "job")) if isinstance(result, int) else done
    return go_to(request, back, notice)
