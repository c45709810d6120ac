"""Submitting jobs, finding them and acting on them."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobkeel.definitions.call import Call
from jobkeel.errors import InvalidArguments, JobNotFound, WrongState
from jobkeel.handles.criteria import words_by_name
from jobkeel.handles.steps import name_or_number
from jobkeel.model.records import State
from jobkeel.web import access, intake, listing, problems, searching
from jobkeel.web.api import schemas
from jobkeel.web.api.schemas import refusals
from jobkeel.web.site import API, TheSite, site_of

router = APIRouter(tags=["jobs"], responses=schemas.COMMON)
DEFAULT_LIMIT = 50
Limit = Annotated[Annotated[int, Query(ge=1, le=1000)] | Literal[""], Query()]
Pairs = Annotated[list[str], Query(default_factory=list, description="NAME=VALUE; may be repeated")]
StepCursor = Annotated[str, Query(pattern="^[0-9]{0,10}$")]
IdempotencyKey = Annotated[str | None, Header(max_length=255)]
SUBMISSION = {
    200: {
        "model": schemas.Job | schemas.DeletedJob,
        "description": "The job of an earlier submission with this idempotency key or unique key",
    },
    **refusals(400, 413, 429),
}
_decode_exactly = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode


class NewJob(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    args: dict[str, msgspec.Raw] = {}
    delay: float | None = None
    tags: list[str] = []
    fair_weight: float | None = None
    context: dict[str, msgspec.Raw] = {}


def as_json(document: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(document), status, headers, "application/json")


def _job_or_deleted(request: Request, id: str) -> dict[str, Any]:
    try:
        return site_of(request).app.get(id).to_dict()
    except JobNotFound:
        return {"id": id, "state": "deleted"}


def _accepted(request: Request, accepted: intake.Accepted) -> Response:
    receipt = accepted.receipt
    document = _job_or_deleted(request, receipt.id)
    location = f"{access.root_of(request)}{API}/jobs/{quote(receipt.id, safe='')}"
    headers = {"Location": location, **problems.rate_headers(accepted.allowance)}
    return as_json(document, 200 if receipt.duplicate else 201, headers)


def _submit(request: Request, body: bytes, key: str | None) -> Response:
    try:
        new = msgspec.json.decode(body, type=NewJob)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArguments(f"The body is not a job: {error}") from None
    job = site_of(request).app.registry.get(new.name)
    if job is None or not job.options.get("http"):
        raise InvalidArguments(f"There is no job named {new.name!r:.200} that has http=True.")
    call: Call[Any] = Call(job, job.signature.from_json(new.args))
    if new.delay is not None:
        call = call.with_options(delay=new.delay)
    given = _decode_exactly(body)
    compared = [given.get("args", {}), new.delay or 0.0]
    if new.tags or new.context:
        call = call.with_options(tags=new.tags)
        compared += [sorted(set(new.tags)), given.get("context", {})]
    if new.fair_weight is not None:
        call = call.with_options(fair_weight=new.fair_weight)
        compared.append(new.fair_weight)
    content = msgspec.json.encode(compared, order="sorted").decode()
    carrying = job.app.registry.carried.given(new.context)
    return _accepted(request, carrying.run(intake.Intake, request, call, key, content).submit())


@router.post(
    "/jobs",
    status_code=201,
    response_model=schemas.Job,
    responses=SUBMISSION,
    openapi_extra=schemas.body("application/json", schemas.NEW_JOB),
)
async def submit_job(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
    return await run_in_threadpool(_submit, request, await request.body(), idempotency_key)


@router.post(
    "/jobs/csv",
    status_code=201,
    response_model=schemas.Job,
    responses=SUBMISSION | refusals(501),
    openapi_extra=schemas.body("multipart/form-data", schemas.NEW_IMPORT),
)
async def import_csv(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
    async with request.form(max_files=1, max_fields=20) as form:
        accepted = await run_in_threadpool(intake.import_csv, request, form, idempotency_key)
    return await run_in_threadpool(_accepted, request, accepted)


@router.get("/jobs", response_model=schemas.JobPage)
def list_jobs(
    site: TheSite,
    arg: Pairs,
    context: Pairs,
    state: State | Literal[""] = "",
    queue: str = "",
    name: str = "",
    tag: str = "",
    batch: str = "",
    parent: str = "",
    correlation_id: str = "",
    text: str = "",
    cursor: Annotated[str, Query(pattern=listing.CURSOR)] = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """Newest first. An empty parameter counts as absent."""
    filters = listing.filters_from(state=state, queue=queue, name=name, tag=tag, batch=batch)
    filters |= listing.filters_from(parent=parent)
    content = listing.filters_from(correlation_id=correlation_id, text=text)
    content["args"] = words_by_name(list(filter(None, arg))) or None
    content["context"] = words_by_name(list(filter(None, context))) or None
    if any(content.values()):
        page = searching.page(site.app, filters | content, cursor, limit or DEFAULT_LIMIT)
        items = [job.to_dict() for job in page.jobs]
        return as_json(
            {"items": items, "next_cursor": page.next_cursor, "unsearched": page.unsearched}
        )
    jobs, next_cursor = listing.page(site.app, filters, cursor, limit or DEFAULT_LIMIT)
    return as_json({"items": [job.to_dict() for job in jobs], "next_cursor": next_cursor})


@router.post("/erasures", response_model=schemas.Erased, responses=refusals(400, 409, 413))
def erase_jobs(site: TheSite, filters: schemas.Erasure) -> Response:
    """Stop and delete the matching jobs, with every copy of their data."""
    return as_json({"erased": site.app.erase(**filters.model_dump(exclude_unset=True))})


def _signal(request: Request, id: str, name: str, body: bytes, key: str | None) -> Response:
    key = intake.callers_key(request, key) if key else None
    site_of(request).app.signal(id, name, msgspec.Raw(body or b"null"), key=key, tx=False)
    return as_json(_job_or_deleted(request, id), 202)


# This comes before a job's other routes, which would take "/signals/..." as part of the id.
@router.post(
    "/jobs/{id:path}/signals/{name:path}",
    status_code=202,
    response_model=schemas.Job | schemas.DeletedJob,
    responses=refusals(404, 409, 413),
    openapi_extra=schemas.body("application/json", {}, required=False),
)
async def send_signal(
    request: Request, id: str, name: str, idempotency_key: IdempotencyKey = None
) -> Response:
    """The body is the signal's value. An empty one is null."""
    body = await request.body()
    return await run_in_threadpool(_signal, request, id, name, body, idempotency_key)


@router.get("/jobs/{id:jobkeel_name}", response_model=schemas.Job, responses=refusals(404))
def get_job(site: TheSite, id: str) -> Response:
    return as_json(site.app.get(id).to_dict())


@router.get("/jobs/{id:path}/result", responses=refusals(404, 409))
def get_result(site: TheSite, id: str) -> Response:
    job = site.app.get(id)
    if job.state is not State.SUCCEEDED:
        reason = f": {job.public_error}" if job.public_error else "."
        raise WrongState(f"Job {job.id} has no result, as its state is {job.state}{reason}")
    if job.record.encrypted:
        raise HTTPException(403, f"Job {job.id} is encrypted, and the API never decrypts.")
    return as_json(job.record.result)


@router.get("/jobs/{id:path}/steps", response_model=schemas.StepPage, responses=refusals(404))
def list_steps(
    site: TheSite, id: str, cursor: StepCursor = "", limit: Limit = DEFAULT_LIMIT
) -> Response:
    """The job's steps, waits and children, newest first."""
    steps, earlier = site.app.get(id).latest_steps(
        limit or DEFAULT_LIMIT, int(cursor) if cursor else None
    )
    items = [step.to_dict() for step in reversed(steps)]
    return as_json({"items": items, "next_cursor": None if earlier is None else str(earlier)})


@router.post("/jobs/{id:path}/retry", **schemas.action(schemas.Job))
def retry_job(site: TheSite, id: str, from_step: str = "") -> Response:
    """`from_step` is a step's name or number. That step and later ones are forgotten first."""
    site.app.retry(id, from_step=name_or_number(from_step) if from_step else None)
    return as_json(site.app.get(id).to_dict(), 202)


@router.post("/jobs/{id:path}/cancel", **schemas.action(schemas.Job))
def cancel_job(site: TheSite, id: str) -> Response:
    site.app.cancel(id)
    return as_json(site.app.get(id).to_dict(), 202)
