"""Stored schedules."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor

from jobkeel.client import stored_schedules
from jobkeel.definitions.call import Call
from jobkeel.errors import InvalidArguments
from jobkeel.policy.schedules import Missed
from jobkeel.web import intake, problems, schedules
from jobkeel.web.api import schemas
from jobkeel.web.api.jobs import DEFAULT_LIMIT, Limit, NewJob
from jobkeel.web.api.schemas import refusals
from jobkeel.web.site import TheSite, site_of

router = APIRouter(prefix="/stored-schedules", tags=["schedules"], responses=schemas.COMMON)
OTHER_METHODS = ["HEAD", "POST", "PATCH", "OPTIONS", "TRACE", "QUERY"]
NEW_SCHEDULE = {
    "type": "object",
    "required": ["when", "job"],
    "additionalProperties": False,
    "properties": {
        "when": {"type": ["string", "number"], "description": "A cron line, or seconds"},
        "job": schemas.NEW_JOB,
        "tz": {"type": ["string", "null"], "description": "Such as Europe/Madrid"},
        "missed": {"enum": ["skip", "latest", "all"]},
        "paused": {"type": "boolean"},
    },
    "examples": [{"when": "0 3 * * *", "job": {"name": "noop", "args": {}}}],
}


class _Name(PathConvertor):
    """It may hold slashes, so it must not match routes such as {name}/pause."""

    regex = r".+(?<!/run)(?<!/pause)(?<!/resume)"


register_url_convertor("jobkeel_schedule", _Name())


class NewSchedule(msgspec.Struct, forbid_unknown_fields=True):
    when: str | float
    job: NewJob
    tz: str | None = None
    missed: Missed = "latest"
    paused: bool = False


class StoredSchedule(BaseModel):
    name: str
    timetable: str
    missed: str
    work: str
    paused: bool
    next_run: datetime | None
    last_run: datetime | None


class StoredSchedulePage(BaseModel):
    items: list[StoredSchedule]
    next_cursor: str | None


@router.get("", response_model=StoredSchedulePage)
def list_stored_schedules(
    site: TheSite,
    prefix: Annotated[str, Query(max_length=200)] = "",
    cursor: Annotated[str, Query(max_length=200)] = "",
    limit: Limit = DEFAULT_LIMIT,
) -> object:
    """In order of name."""
    found, next_cursor = schedules.stored_page(site.app, prefix, cursor, limit or DEFAULT_LIMIT)
    return {"items": [each.to_dict() for each in found], "next_cursor": next_cursor}


@router.get("/{name:jobkeel_schedule}", response_model=StoredSchedule, responses=refusals(404))
def get_stored_schedule(site: TheSite, name: str) -> object:
    return schedules.find_stored(site.app, name).to_dict()


def _save(request: Request, response: Response, name: str, body: bytes) -> object:
    app = site_of(request).app
    try:
        new = msgspec.json.decode(body, type=NewSchedule)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArguments(f"The body is not a schedule: {error}") from None
    job = app.registry.get(new.job.name)
    if job is None or not job.options.get("http"):
        raise InvalidArguments(f"There is no job named {new.job.name!r:.200} that has http=True.")
    call: Call[Any] = Call(job, job.signature.from_json(new.job.args))
    call = call.with_options(
        delay=new.job.delay, tags=new.job.tags, fair_weight=new.job.fair_weight
    )
    carrying = app.registry.carried.given(new.job.context)
    allowance = carrying.run(intake.count_request, request, call)
    response.headers.update(problems.rate_headers(allowance))
    carrying.run(
        lambda: app.save_schedule(
            name, new.when, call, tz=new.tz, missed=new.missed, paused=new.paused, tx=False
        )
    )
    return schedules.find_stored(app, name).to_dict()


@router.put(
    "/{name:jobkeel_schedule}",
    response_model=StoredSchedule,
    responses=refusals(400, 404, 413, 429),
    openapi_extra=schemas.body("application/json", NEW_SCHEDULE),
)
async def save_stored_schedule(request: Request, response: Response, name: str) -> object:
    """It replaces any that has this name, and counts against the rate limit as a submission."""
    return await run_in_threadpool(_save, request, response, name, await request.body())


@router.delete("/{name:jobkeel_schedule}", status_code=204, responses=refusals(404))
def delete_stored_schedule(site: TheSite, name: str) -> None:
    site.app.delete_schedule(schedules.find_stored(site.app, name).name, tx=False)


@router.post("/{name:path}/run", **schemas.action(schemas.Enqueued))
def run_stored_schedule(site: TheSite, name: str) -> object:
    """Enqueue its work once, beside its timetable."""
    return schedules.run_stored(site.app, name)._asdict()


@router.post("/{name:path}/pause", **schemas.action(StoredSchedule))
def pause_stored_schedule(site: TheSite, name: str) -> object:
    stored_schedules.set_paused(site.app, schedules.find_stored(site.app, name), True)
    return schedules.find_stored(site.app, name).to_dict()


@router.post("/{name:path}/resume", **schemas.action(StoredSchedule))
def resume_stored_schedule(site: TheSite, name: str) -> object:
    stored_schedules.set_paused(site.app, schedules.find_stored(site.app, name), False)
    return schedules.find_stored(site.app, name).to_dict()


@router.api_route("/{name:jobkeel_schedule}", methods=OTHER_METHODS, include_in_schema=False)
def refuse_other_methods() -> None:
    """The router would name the methods of only the first route that has this path."""
    raise HTTPException(405, headers={"Allow": "GET, PUT, DELETE"})
