"""The page of one job, and its form for a signal."""

import math
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from msgspec import Raw
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.app.extensions import CSV_IMPORT
from jobkeel.errors import BatchNotFound, ConfigurationError, InvalidArguments, WrongState
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.model.ids import digest, new_id
from jobkeel.policy import groups
from jobkeel.policy.waits import wait_of
from jobkeel.web.dashboard.login import Field, from_own_page
from jobkeel.web.dashboard.rendering import go_to, render
from jobkeel.web.site import TheSite

router = APIRouter()
MOST_STEPS = 100
TIMELINE_PAGE = 50


@router.get("/jobs/{id:path}")
def job(
    request: Request, site: TheSite, id: str, before: Annotated[int, Query(ge=0, lt=10**10)] = 0
) -> Response:
    app = site.app
    info = app.get(id)
    shown = info.to_dict()
    is_import = info.name == CSV_IMPORT and info.name in app.registry.built_in
    wait = wait_of(info.record)
    return render(
        request,
        "job.html",
        job=info,
        shown=shown,
        steps=_steps(app, info) if info.chain_id else [],
        most_steps=MOST_STEPS,
        batch=_batch(app, info),
        is_import=is_import,
        timeline=info.latest_steps(TIMELINE_PAGE, before or None),
        before=before,
        awaited=wait.signals if wait else (),
        form_key=new_id(),
    )


@router.post("/signals", dependencies=[Depends(from_own_page)])
def send_signal(
    request: Request,
    site: TheSite,
    target: Field = "",
    name: Field = "",
    value: Field = "",
    key: Field = "",
    back: Field = "/",
) -> Response:
    """The form's key makes one signal of a form that is sent twice with the same value."""
    given, once = Raw(value.strip().encode() or b"null"), digest(key, value) if key else None
    try:
        site.app.signal(target, name.strip(), given, key=once, tx=False)
    except (ConfigurationError, InvalidArguments, WrongState) as error:
        return go_to(request, back, str(error))
    return go_to(request, back, "The signal was sent.")


def _batch(app: App, job: JobInfo) -> BatchInfo | None:
    try:
        return app.get_batch(job.batch_id) if job.batch_id else None
    except BatchNotFound:
        return None


def _steps(app: App, job: JobInfo) -> list[JobInfo]:
    """The chain's jobs in running order, which differs from their arrival if a step added some."""
    key = f"{groups.CHAIN}{job.chain_id}"
    chain = app.connection(job.connection).unit_of_work().cell(key, groups.Chain)
    turns = {step: turn for turn, step in enumerate(chain.remaining() if chain else ())}

    def position(step: JobInfo) -> tuple[int, float, int]:
        number = next(place.step for place in step.record.places if place.group == key)
        ended = math.inf if number in turns else step.record.finished or math.inf
        return turns.get(number, -1), ended, step.record.serial

    found = app.jobs(chain=job.chain_id, connection=job.connection, limit=MOST_STEPS)
    return sorted(found, key=position)
