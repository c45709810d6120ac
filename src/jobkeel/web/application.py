"""The ASGI application: the API, the dashboard and the probes."""

from functools import partial
from pathlib import Path
from typing import Unpack

from fastapi import APIRouter, FastAPI, HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from jobkeel.app.application import App
from jobkeel.app.settings import environment
from jobkeel.errors import JobkeelError
from jobkeel.web import problems
from jobkeel.web.access import Authorize
from jobkeel.web.api import jobs as job_routes
from jobkeel.web.api import quotas, resources, schemas, stored_schedules
from jobkeel.web.dashboard import actions, imports, job_lists, limits, login, pages
from jobkeel.web.dashboard import jobs as job_pages
from jobkeel.web.guard import Guard
from jobkeel.web.site import API, Site, TheSite
from jobkeel.web_settings import WebOptions, WebSettings

probes = APIRouter()


def create_app(
    app: App, *, authorize: Authorize | None = None, **options: Unpack[WebOptions]
) -> FastAPI:
    """The API and the dashboard of `app`, to serve or to mount under a path.

    `authorize` gets each request, and returns True or a `Caller` to let it in. Without it,
    callers need a token.
    """
    options["uploads"] = options.get("uploads") or environment("UPLOADS")
    if authorize is None:
        options["token"] = options.get("token") or environment("TOKEN")
        options["read_token"] = options.get("read_token") or environment("READ_TOKEN")
    site = Site(app, WebSettings(**options), authorize)
    web = FastAPI(
        title="jobkeel",
        version="1",
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # both viewers load their code from a CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    web.state.site = site
    web.add_middleware(Guard, site=site)
    for kind in problems.HANDLED:
        web.add_exception_handler(kind, problems.answer)
    for router in (job_routes.router, resources.router, quotas.router):
        web.include_router(router, prefix=API)
    web.include_router(stored_schedules.router, prefix=API)
    for router in (probes, login.router, pages.router, job_pages.router, actions.router):
        web.include_router(router, include_in_schema=False)
    for router in (job_lists.router, limits.router, imports.router):
        web.include_router(router, include_in_schema=False)
    web.mount("/static", StaticFiles(directory=Path(__file__).parent / "dashboard" / "static"))
    web.openapi = partial(schemas.complete, web.openapi)  # type: ignore[method-assign]
    return web


@probes.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz() -> dict[str, str]:
    return {"status": "ok"}


@probes.api_route("/readyz", methods=["GET", "HEAD"])
def readyz(site: TheSite) -> dict[str, str]:
    try:
        for connection in site.app.connections():
            connection.read(lambda store: store.now())
    except JobkeelError as error:
        # Anyone may ask, so the cause, which names hosts, goes only to the log.
        problems.log.warning("Not ready: %s", error)
        headers = {"Retry-After": problems.RETRY_AFTER}
        raise HTTPException(503, "A store is not usable.", headers) from None
    return {"status": "ok"}


@probes.get("/metrics")
def metrics(site: TheSite) -> Response:
    from jobkeel.telemetry import api_metrics
    from jobkeel.telemetry.metrics import render

    body, content_type = render(site.app)
    body += api_metrics.render(site.answered())
    return Response(body, headers={"Content-Type": content_type})
