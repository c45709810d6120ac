"""The pages of the CSV import: the upload, one import's outcome, and reading its file again."""

import secrets
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.app.extensions import CSV_IMPORT
from jobkeel.csv_import.options import CsvOptionError
from jobkeel.csv_import.wording import how_read
from jobkeel.errors import InvalidArguments
from jobkeel.handles.info import JobInfo
from jobkeel.web import access, intake, listing
from jobkeel.web.dashboard.pages import Cursor
from jobkeel.web.dashboard.rendering import go_to, render
from jobkeel.web.site import TheSite, site_of

router = APIRouter()
PAGE = 20


@router.get("/csv")
def upload_page(request: Request, options: bool = False, cursor: Cursor = "") -> Response:
    return _upload_page(request, shows_options=options, cursor=cursor)


@router.post("/csv")
async def upload(request: Request) -> Response:
    async with request.form(max_files=1, max_fields=20) as form:
        access.refuse_forgery(request, form.get("csrf"))
        try:
            accepted = await run_in_threadpool(intake.import_csv, request, form, None)
        except (InvalidArguments, CsvOptionError) as error:
            return await run_in_threadpool(_upload_page, request, **_refused(form, error))
    return go_to(request, f"/csv/{accepted.receipt.id}")


@router.get("/csv/{id:path}")
def import_page(request: Request, site: TheSite, id: str) -> Response:
    return _import_page(request, _import(site.app, id))


@router.post("/csv/{id:path}")
async def read_again(request: Request, site: TheSite, id: str) -> Response:
    async with request.form(max_files=0, max_fields=20) as form:
        access.refuse_forgery(request, form.get("csrf"))
        job = await run_in_threadpool(_import, site.app, id)
        try:
            accepted = await run_in_threadpool(intake.import_again, request, form, job)
        except (InvalidArguments, CsvOptionError) as error:
            return await run_in_threadpool(_import_page, request, job, **_refused(form, error))
    return go_to(request, f"/csv/{accepted.receipt.id}")


def _import(app: App, job_id: str) -> JobInfo:
    job = app.get(job_id)
    if job.name != CSV_IMPORT or job.name not in app.registry.built_in or job.record.encrypted:
        raise HTTPException(404, "This job is not a CSV import that the dashboard can show.")
    return job


def _refused(form: FormData, error: Exception) -> dict[str, Any]:
    """What shows a form again as it was filled in, with the reason."""
    given = {name: form.get(name) for name in intake.CSV_OPTIONS}
    return {"status": 422, "refusal": str(error), "given": given, "shows_options": True}


def _upload_page(request: Request, cursor: str = "", **values: Any) -> Response:
    app = site_of(request).app
    earlier = listing.page(app, listing.filters_from(name=CSV_IMPORT), cursor, PAGE)
    is_installed = app.registry.get(CSV_IMPORT) is not None
    return _render(
        request, "upload.html", is_installed=is_installed, earlier=earlier, cursor=cursor, **values
    )


def _import_page(request: Request, job: JobInfo, **values: Any) -> Response:
    shown = job.to_dict()
    read_as = (shown["result"] or {}).get("read_as")  # release 0.1 stored none
    values.setdefault("given", shown["args"].get("options") or {})
    how = read_as and how_read(read_as)
    return _render(request, "import.html", job=job, shown=shown, how_read=how, **values)


def _render(request: Request, template: str, **values: Any) -> Response:
    # `once` names this showing of the form, so that a double click on its button makes one job.
    defaults: dict[str, Any] = {"given": {}, "refusal": "", "once": secrets.token_urlsafe(12)}
    return render(request, template, **defaults | values)
