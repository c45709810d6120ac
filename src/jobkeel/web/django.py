"""The dashboard and the API as a Django view, under WSGI or ASGI."""

from collections.abc import Callable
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
from jobkeel.web.settings import WebOptions

CHUNK = 64 * 1024


def urls(
    app: App, *, authorize: Callable[[HttpRequest], Verdict], **options: Unpack[WebOptions]
) -> list[URLPattern]:
    """Patterns to `include` under a path. `authorize` returns True or a `Caller` to let one in."""
    web = create_app(app, authorize=lambda request: request.scope["jobkeel.verdict"], **options)

    @csrf_exempt  # the dashboard checks a token of its own
    def view(request: HttpRequest, rest: str) -> HttpResponse:
        response = HttpResponse()

        async def receive() -> Message:
            body = request.read(CHUNK)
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
            "jobkeel.verdict": authorize(request),
        }
        async_to_sync(web)(scope, receive, send)
        return response

    for alias in settings.DATABASES:
        transaction.non_atomic_requests(alias)(view)
    return [re_path(r"^(?P<rest>.*)\Z", view, name="jobkeel")]
