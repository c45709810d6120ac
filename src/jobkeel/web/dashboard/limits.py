"""The page of limits."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request
from starlette.responses import Response

from jobkeel.client import quotas
from jobkeel.web.dashboard.login import Field, from_own_page
from jobkeel.web.dashboard.pages import PAGE
from jobkeel.web.dashboard.rendering import go_to, render
from jobkeel.web.site import TheSite

router = APIRouter()


@router.get("/limits")
def limits(request: Request, site: TheSite, key: str = "") -> Response:
    app = site.app
    if key:
        found, is_complete = quotas.of_key(app.connections(), key, app.registry.limits), True
    else:
        found, is_complete = quotas.busiest(app.connections(), PAGE)
    return render(
        request, "limits.html", limits=found, key=key, is_complete=is_complete, quotas=quotas
    )


@router.post("/limits/count", dependencies=[Depends(from_own_page)])
def set_count(
    request: Request,
    site: TheSite,
    count: Annotated[int, Form(ge=0, le=quotas.HIGHEST)],
    target: Field = "",
    back: Field = "/limits",
) -> Response:
    site.app.set_limit(target, count)
    return go_to(request, back, f"The limit is now {count:,}.")
