"""Limits, and pauses that end by themselves."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from jobkeel.app.application import App
from jobkeel.client import quotas
from jobkeel.client.quotas import LimitInfo
from jobkeel.handles.showing import moment
from jobkeel.model import checks
from jobkeel.web.api import schemas
from jobkeel.web.api.jobs import DEFAULT_LIMIT, Limit
from jobkeel.web.api.schemas import refusals
from jobkeel.web.site import TheSite

router = APIRouter(tags=["operations"], responses=schemas.COMMON)
Seconds = Annotated[float, Field(gt=0, le=checks.LONGEST, description="Seconds")]
BAD_REQUEST = refusals(400, 404)


class Limits(BaseModel):
    items: list[LimitInfo]
    complete: bool = Field(True, description="If false, there are more. Ask for one by its key")


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewCount(_Body):
    count: int | None = Field(ge=0, le=quotas.HIGHEST, description="Null for the code's count")


class LimitPause(_Body):
    duration: Seconds | None = None


class NewPause(_Body):
    queue: str
    duration: Seconds


class Pause(BaseModel):
    queue: str | None = Field(description="Null for all")
    until: datetime | None = Field(description="Null if it lasts until a resume")


class Pauses(BaseModel):
    items: list[Pause]


def _of_key(app: App, key: str) -> Limits:
    return Limits(items=quotas.of_key(app.connections(), key, app.registry.limits), complete=True)


@router.get("/limits")
def list_limits(site: TheSite, key: str = "", limit: Limit = DEFAULT_LIMIT) -> Limits:
    """Those with the most waiters first, or those of one key."""
    if key:
        return _of_key(site.app, key)
    found, is_complete = quotas.busiest(site.app.connections(), limit or DEFAULT_LIMIT)
    return Limits(items=found, complete=is_complete)


@router.post("/limits/{key:path}/count", status_code=202, responses=BAD_REQUEST)
def set_limit(site: TheSite, key: str, body: NewCount) -> Limits:
    site.app.set_limit(key, body.count)
    return _of_key(site.app, key)


@router.post("/limits/{key:path}/pause", status_code=202, responses=BAD_REQUEST)
def pause_limit(site: TheSite, key: str, body: LimitPause | None = None) -> Limits:
    site.app.pause(limit=key, duration=body.duration if body else None)
    return _of_key(site.app, key)


@router.post("/limits/{key:path}/resume", status_code=202, responses=refusals(404))
def resume_limit(site: TheSite, key: str) -> Limits:
    site.app.resume(limit=key)
    return _of_key(site.app, key)


def _pause(queue: str, ends: dict[str, float]) -> Pause:
    return Pause(queue=queue or None, until=moment(ends.get(queue)))


@router.get("/pauses")
def list_pauses(site: TheSite) -> Pauses:
    control = site.app.paused()
    names = [""] * control.all_paused + sorted(control.paused)
    return Pauses(items=[_pause(name, control.until) for name in names])


@router.post("/pauses", status_code=202, responses=refusals(400))
def pause_queue_for(site: TheSite, body: NewPause) -> Pause:
    """Pause a queue for a time. It never shortens an earlier pause."""
    site.app.pause(body.queue, duration=body.duration)
    return _pause(body.queue, site.app.paused().until)
