"""For `MIDDLEWARE`: `after_response()` and correlation ids."""

from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

from jobkeel.middleware import HEADERS, Request


class Middleware:
    sync_capable = async_capable = True

    def __init__(self, get_response: Any) -> None:
        self._get_response = get_response
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, http_request: Any) -> Any:
        request = Request(http_request.headers.get)
        if iscoroutinefunction(self):
            return self._acall(http_request, request)
        with request.active():
            return _follow(self._get_response(http_request), request)

    async def _acall(self, http_request: Any, request: Request) -> Any:
        with request.active():
            return _follow(await self._get_response(http_request), request)


def _follow(response: Any, request: Request) -> Any:
    response.setdefault(HEADERS[0], request.id)
    response._resource_closers.append(request.finish)  # they run once it is sent
    return response
