"""The page of one job."""

import math

from fastapi import APIRouter, Request
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.app.extensions import CSV_IMPORT
from jobkeel.errors import BatchNotFound
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.policy import groups
from jobkeel.web.dashboard.rendering import render
from jobkeel.web.site import TheSite

router = APIRouter()
MOST_STEPS = 100


@router.get("/jobs/{id:path}")
def job(request: Request, site: TheSite, id: str) -> Response:
    app = site.app
    info = app.get(id)
    shown = info.to_dict()
    is_import = info.name == CSV_IMPORT and info.name in app.registry.built_in
    return render(
        request,
        "job.html",
        job=info,
        shown=shown,
        steps=_steps(app, info) if info.chain_id else [],
        most_steps=MOST_STEPS,
        batch=_batch(app, info),
        is_import=is_import,
    )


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
