"""Trading a token for a login cookie."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request
from starlette.responses import Response

from jobkeel.web import access
from jobkeel.web.dashboard.rendering import go_to, render
from jobkeel.web.site import site_of

router = APIRouter()
Field = Annotated[str, Form()]


async def from_own_page(request: Request, csrf: Field = "") -> None:
    access.refuse_forgery(request, csrf)


@router.get("/login")
async def login_page(request: Request, token: str | None = None, next: str = "/") -> Response:
    if site_of(request).authorize is not None:
        return go_to(request, "/")
    if token is None:
        return render(request, "login.html", next=next, is_wrong=False)
    return await log_in(request, token, next)


@router.post("/login", dependencies=[Depends(from_own_page)])
async def log_in(request: Request, token: Field = "", next: Field = "/") -> Response:
    tokens = site_of(request).tokens
    if tokens.caller(token.strip()) is None:
        return render(request, "login.html", status=401, next=next, is_wrong=True)
    response, session = go_to(request, next), tokens.session(token.strip())
    access.set_cookie(request, response, "session", session, access.SESSION_LIFETIME)
    return response


@router.post("/logout", dependencies=[Depends(from_own_page)])
def log_out(request: Request) -> Response:
    site_of(request).log_out(access.cookie(request, "session"))
    response = go_to(request, "/login")
    access.set_cookie(request, response, "session", "", 0)
    return response
