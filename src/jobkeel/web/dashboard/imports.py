"""The pages of the CSV import."""

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobkeel.app.extensions import CSV_IMPORT
from jobkeel.web import access, intake
from jobkeel.web.dashboard.rendering import go_to, render
from jobkeel.web.site import TheSite

router = APIRouter()


@router.get("/csv")
def upload_page(request: Request, site: TheSite, options: bool = False) -> Response:
    is_installed = site.app.registry.get(CSV_IMPORT) is not None
    return render(request, "upload.html", is_installed=is_installed, shows_options=options)


@router.post("/csv")
async def upload(request: Request) -> Response:
    async with request.form(max_files=1, max_fields=20) as form:
        access.refuse_forgery(request, form.get("csrf"))
        accepted = await run_in_threadpool(intake.import_csv, request, form, None)
    return go_to(request, f"/jobs/{accepted.receipt.id}")
