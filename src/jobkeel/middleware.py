"""ASGI and WSGI middleware, for `after_response()` and correlation ids."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from jobkeel.client.after_response import Response, current_response
from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.engine.asyncify import in_thread
from jobkeel.model.ids import new_id
from jobkeel.transactions import inheritance

HEADERS = ("X-Request-ID", "X-Correlation-ID")
_FIT_FOR_LOGS = re.compile(r"[\w.:=@+/-]{1,128}", re.ASCII)
Message = MutableMapping[str, Any]


def choose_correlation_id(*given: str | None) -> str:
    """The first that is fit for logs, or else a new one."""
    return next((text for text in given if text and _FIT_FOR_LOGS.fullmatch(text)), "") or new_id()


@contextmanager
def _setting(values: dict[ContextVar[Any], object]) -> Iterator[None]:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def outside_request(receive: Any, send: Any) -> tuple[Any, Any]:
    """A server's `receive` and `send`, which run with nothing of the request in their context.

    When they resume reading from the socket, asyncio keeps a copy of the context, and the server
    starts the connection's next request in that copy.
    """
    blank: dict[ContextVar[Any], object] = dict.fromkeys(
        (correlation_id, current_response, inheritance.in_request)
    )
    # Middleware further out may have a transaction of its own, and enqueue as the response passes.
    outer: dict[ContextVar[Any], object] = {
        variable: variable.get() for variable in (inheritance.used, inheritance.made)
    }

    async def receive_outside() -> Any:
        with _setting(blank | dict.fromkeys(outer, ())):
            return await receive()

    async def send_outside(message: Message) -> None:
        with _setting(blank | outer):
            await send(message)

    return receive_outside, send_outside


class Request:
    """One request's correlation id, and the jobs that wait for its response."""

    def __init__(self, header: Callable[[str], str | None]) -> None:
        self.id = choose_correlation_id(*map(header, HEADERS))
        self._response = Response()

    def active(self) -> AbstractContextManager[None]:
        return _setting({correlation_id: self.id, current_response: self._response})

    def finish(self) -> None:
        self._response.is_sent = True
        if self._response.waiting:
            self._response.release()

    async def afinish(self) -> None:
        self._response.is_sent = True
        if self._response.waiting:
            await in_thread(self._response.release)


class ASGIMiddleware:
    """`api.add_middleware(ASGIMiddleware)`, or `ASGIMiddleware(application)`."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app

    async def __call__(
        self, scope: Message, receive: Any, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        receive, send = outside_request(receive, send)
        headers = dict(scope["headers"])
        request = Request(lambda name: headers.get(name.lower().encode(), b"").decode("latin-1"))

        async def send_and_release(message: Message) -> None:
            if message["type"] == "http.response.start":
                sent, name = list(message.get("headers", ())), HEADERS[0].lower().encode()
                if all(key.lower() != name for key, _ in sent):
                    message = {**message, "headers": [*sent, (name, request.id.encode())]}
            await send(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                await request.afinish()

        try:
            with request.active(), _setting({inheritance.in_request: []}):
                await self.app(scope, receive, send_and_release)
        finally:
            await request.afinish()  # again, as a framework may commit after the response


class WSGIMiddleware:
    """`site.wsgi_app = WSGIMiddleware(site.wsgi_app)`."""

    def __init__(self, app: Callable[..., Iterable[bytes]]) -> None:
        self.app = app

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(lambda name: environ.get("HTTP_" + name.upper().replace("-", "_")))

        def start(status: str, headers: list[tuple[str, str]], *failure: Any) -> Any:
            if all(name.lower() != HEADERS[0].lower() for name, _ in headers):
                headers = [*headers, (HEADERS[0], request.id)]
            return start_response(status, headers, *failure)

        try:
            with request.active():
                return Body(self.app(environ, start), request)
        except BaseException:
            request.finish()
            raise


class Body:
    """A WSGI server closes this once it has sent the response."""

    def __init__(self, body: Iterable[bytes], request: Request) -> None:
        self._body = body
        self._request = request

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._body)
        while True:
            with self._request.active():
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        try:
            with self._request.active():
                getattr(self._body, "close", lambda: None)()
        finally:
            self._request.finish()
