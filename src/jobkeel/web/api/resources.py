"""Batches, queues, workers and schedules."""

from fastapi import APIRouter

from jobkeel.client.backlog import QueueSummary
from jobkeel.handles.info import BatchInfo
from jobkeel.web import listing, schedules
from jobkeel.web.api import schemas
from jobkeel.web.api.jobs import DEFAULT_LIMIT, Limit
from jobkeel.web.api.schemas import refusals
from jobkeel.web.site import TheSite

router = APIRouter(tags=["operations"], responses=schemas.COMMON)


@router.get("/batches", response_model=schemas.BatchPage)
def list_batches(site: TheSite, cursor: str = "", limit: Limit = DEFAULT_LIMIT) -> object:
    batches, next_cursor = listing.batch_page(site.app, cursor, limit or DEFAULT_LIMIT)
    return {"items": batches, "next_cursor": next_cursor}


@router.get("/batches/{id:jobkeel_name}", response_model=BatchInfo, responses=refusals(404))
def get_batch(site: TheSite, id: str) -> BatchInfo:
    return site.app.get_batch(id)


@router.post("/batches/{id:path}/cancel", **schemas.action(BatchInfo))
def cancel_batch(site: TheSite, id: str) -> BatchInfo:
    site.app.cancel_batch(id)
    return site.app.get_batch(id)


@router.post("/batches/{id:path}/retry", **schemas.action(BatchInfo))
def retry_batch(site: TheSite, id: str) -> BatchInfo:
    """Retry the members that failed."""
    site.app.retry_batch(id)
    return site.app.get_batch(id)


@router.get("/queues", response_model=schemas.Queues)
def list_queues(site: TheSite) -> object:
    return {"items": site.count_cache.queues()}


@router.post("/queues/{name:path}/pause", **schemas.action(schemas.Queue))
def pause_queue(site: TheSite, name: str) -> QueueSummary:
    site.app.pause(name)
    return site.count_cache.queues([name])[0]


@router.post("/queues/{name:path}/resume", **schemas.action(schemas.Queue))
def resume_queue(site: TheSite, name: str) -> QueueSummary:
    site.app.resume(name)
    return site.count_cache.queues([name])[0]


@router.get("/workers", response_model=schemas.Workers)
def list_workers(site: TheSite) -> object:
    return {"items": site.app.workers()}


@router.get("/schedules", response_model=schemas.Schedules)
def list_schedules(site: TheSite) -> object:
    return {"items": [each.to_dict() for each in site.app.schedules]}


@router.post(
    "/schedules/{name:path}/run",
    status_code=202,
    response_model=schemas.Enqueued,
    responses=refusals(404, 409),
)
def run_schedule(site: TheSite, name: str) -> object:
    """Enqueue the schedule's work once, beside its timetable."""
    return schedules.run_now(schedules.find(site.app, name))._asdict()
