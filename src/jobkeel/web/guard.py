"""Middleware that checks each request's caller and size, and adds security headers."""

import inspect
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.errors import JobkeelError
from jobkeel.middleware import choose_correlation_id, outside_request
from jobkeel.web import access, problems
from jobkeel.web.access import Caller
from jobkeel.web.site import API, Site, local_path, local_url

PUBLIC = ("/healthz", "/readyz", "/login", "/logout", f"{API}/openapi.json")  # without `authorize`
UPLOADS = ("/csv", f"{API}/jobs/csv")
FORM_SIZE = 64 * 1024  # apart from its file
SAFE_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._inner = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._inner(scope, receive, send)
            return
        receive, send = outside_request(receive, send)
        request = Request(scope)
        header = request.headers.get
        chosen = choose_correlation_id(
            header("x-correlation-id"), correlation_id.get(), header("x-request-id")
        )

        is_uncounted = local_path(request).startswith(API)

        def count(status: int) -> None:
            nonlocal is_uncounted
            if is_uncounted:
                self._site.count_answer(request.method, status)
            is_uncounted = False

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
                headers = MutableHeaders(scope=message)
                for name, value in {**SAFE_HEADERS, "x-correlation-id": chosen}.items():
                    headers.setdefault(name, value)
            await send(message)

        reset = correlation_id.set(chosen)
        try:
            answer = await self._refusal(request) or self._inner
            await answer(scope, self._limited(request, receive), send_with_headers)
        finally:
            count(500)  # if no answer began, an exception is on its way to the server
            correlation_id.reset(reset)

    async def _refusal(self, request: Request) -> Response | None:
        path = local_path(request)
        if (path in PUBLIC and self._site.authorize is None) or path.startswith("/static/"):
            return None
        token = access.bearer_token(request)
        try:
            caller = request.scope["jobkeel.caller"] = await self._identify(request, token)
            if caller is None:
                return self._turn_away(request)
            if request.method not in ("GET", "HEAD", "OPTIONS"):
                if caller.read_only:
                    raise HTTPException(403, "This access is read-only.")
                # Forms carry their CSRF token in the body, and their routes check it.
                is_from_browser = "cookie" in request.headers or access.is_cross_site(request)
                if path.startswith(API) and token is None and is_from_browser:
                    access.refuse_forgery(request, request.headers.get("x-csrf-token"))
        except (HTTPException, JobkeelError) as refusal:
            return problems.answer(request, refusal)
        return None

    async def _identify(self, request: Request, token: str | None) -> Caller | None:
        site = self._site
        if token is not None and (caller := site.tokens.caller(token)):
            return caller
        if site.authorize is None:
            session = access.cookie(request, "session") if token is None else ""
            return await run_in_threadpool(site.logged_in, session) if session else None
        verdict = await run_in_threadpool(site.authorize, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        # Only True or a Caller lets someone in. A response or a user object does not.
        return Caller() if verdict is True else verdict if isinstance(verdict, Caller) else None

    def _turn_away(self, request: Request) -> Response:
        if self._site.authorize is not None:
            raise HTTPException(403, "You do not have permission to see these jobs.")
        if problems.is_for_program(request):
            hint = "Send the header 'Authorization: Bearer <token>' with a valid token."
            raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})
        wanted = local_url(request)
        is_worth_keeping = request.method == "GET" and wanted != "/"
        query = f"?{urlencode({'next': wanted})}" if is_worth_keeping else ""
        return RedirectResponse(f"{access.root_of(request)}/login{query}", 303)

    def _limited(self, request: Request, receive: Receive) -> Receive:
        """Cut the body off as soon as it is known to be too large."""
        site, path = self._site, local_path(request)
        if path in UPLOADS:
            limit, most = site.settings.max_upload, site.settings.max_upload + FORM_SIZE
        else:
            limit = most = site.app.max_size if path == f"{API}/jobs" else FORM_SIZE
        declared = request.headers.get("content-length", "")
        announced, received = int(declared[:20]) if declared.isdecimal() else 0, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if announced <= most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= most:
                    return message
            raise problems.too_large(limit)

        return receive_within_limit
