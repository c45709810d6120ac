"""The dashboard and the API as a Django view, under WSGI or ASGI."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Unpack

from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, re_path
from django.views.decorators.csrf import csrf_exempt
from starlette.types import Message

from jobkeel.app.application import App
from jobkeel.web.access import Verdict
from jobkeel.web.application import create_app
from jobkeel.web_settings import WebOptions

CHUNK = 64 * 1024
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})  # as browsers write them


def urls(
    app: App,
    *,
    authorize: Callable[[HttpRequest], Verdict | HttpResponse],
    **options: Unpack[WebOptions],
) -> list[URLPattern]:
    """Patterns to `include` under a path.

    `authorize` gets each request. It returns True or a `Caller` to let it in, or a response.
    """
    web = create_app(app, authorize=lambda request: request.scope["jobkeel.verdict"], **options)

    def view(request: HttpRequest, rest: str) -> HttpResponse:
        verdict = authorize(request)
        if isinstance(verdict, HttpResponse):
            return verdict
        response = HttpResponse()
        chunks = chain(filter(None, _body(request)), [b""])

        async def receive() -> Message:
            if (body := next(chunks, None)) is None:
                await asyncio.Event().wait()  # all that could follow is a disconnect
            return {"type": "http.request", "body": body, "more_body": bool(body)}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                response.status_code = message["status"]
                for name, value in message["headers"]:
                    if name == b"set-cookie":
                        response.cookies.load(value.decode("latin-1"))
                    else:
                        response[name.decode("latin-1")] = value.decode("latin-1")
            else:
                response.write(message.get("body", b""))

        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.scheme,
            "path": request.path,
            "root_path": request.path.removesuffix(rest).removesuffix("/"),
            "query_string": request.META.get("QUERY_STRING", "").encode(errors="replace"),
            "headers": [
                (name.lower().encode(), value.encode("latin-1", "replace"))
                for name, value in request.headers.items()
            ],
            "client": (request.META.get("REMOTE_ADDR", ""), 0),
            "jobkeel.verdict": verdict,
        }
        async_to_sync(web)(scope, receive, send)
        return response

    for alias in settings.DATABASES:
        transaction.non_atomic_requests(alias)(view)
    # The dashboard checks a CSRF token of its own.
    return [re_path(r"^(?P<rest>.*)\Z", csrf_exempt(view), name="jobkeel")]


def _body(request: HttpRequest) -> Iterator[bytes]:
    start = request.read(CHUNK)
    if start or request.content_type != "multipart/form-data":
        yield start
        yield from iter(partial(request.read, CHUNK), b"")
    else:
        yield from _multipart_body(request)


def _multipart_body(request: HttpRequest) -> Iterator[bytes]:
    """The body, written anew. Django does not keep it once a middleware has read request.POST."""
    boundary = (request.content_params or {}).get("boundary", "")

    def head(**names: str) -> bytes:
        pairs = "; ".join(f'{key}="{name.translate(_ESCAPES)}"' for key, name in names.items())
        return f"--{boundary}\r\nContent-Disposition: form-data; {pairs}\r\n\r\n".encode()

    for name, values in request.POST.lists():
        for value in values:
            yield head(name=name) + value.encode() + b"\r\n"
    for name, files in request.FILES.lists():
        for file in files:
            yield head(name=name, filename=file.name or "")
            yield from file.chunks(CHUNK)
            yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()
