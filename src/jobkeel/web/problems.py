"""Errors as answers: RFC 9457 documents for programs, and pages for people."""

import json
import logging
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from jobkeel import errors
from jobkeel.csv_import.options import CsvOptionError
from jobkeel.policy.http_quota import Allowance, TooFast, TooManyPending
from jobkeel.web.dashboard.rendering import render, size
from jobkeel.web.site import API, local_path

log = logging.getLogger("jobkeel")
MEDIA_TYPE = "application/problem+json"
RETRY_AFTER = "5"
HANDLED = (HTTPException, RequestValidationError, errors.JobkeelError, ClientDisconnect, Exception)
_STATUSES: dict[type[Exception], int] = {
    errors.JobNotFound: 404,
    errors.BatchNotFound: 404,
    errors.WrongState: 409,
    errors.IncompleteSearch: 409,
    errors.InvalidArguments: 422,
    errors.KeyReused: 422,
    errors.MissingExtra: 500,  # the server lacks a package, whatever the request was
    errors.ConfigurationError: 422,
    CsvOptionError: 422,
    TooFast: 429,
    TooManyPending: 503,
    errors.StoreError: 503,
    ClientDisconnect: 400,
}


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"This is larger than the limit of {size(limit)}.")


def rate_headers(allowance: Allowance) -> dict[str, str]:
    return {
        f"{start}-{name.title()}": str(value)
        for start in ("RateLimit", "X-RateLimit")
        for name, value in allowance._asdict().items()
    }


def is_for_program(request: Request) -> bool:
    return local_path(request).startswith((API, "/metrics", "/healthz", "/readyz"))


def describe(error: Exception) -> tuple[dict[str, Any], dict[str, str]]:
    """The error's document, and the headers that go with it."""
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    detail, headers, more = str(error), {}, {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        faults = {str(fault["loc"][:2][-1]): fault["msg"] for fault in reversed(error.errors())}
        status, detail = 422, "; ".join(f"{name}: {why}" for name, why in faults.items())
        more = {"errors": [{"parameter": name, "detail": why} for name, why in faults.items()]}
    elif isinstance(error, TooFast):
        headers = {**rate_headers(error.allowance), "Retry-After": str(error.allowance.reset)}
    elif status == 503:
        headers = {"Retry-After": RETRY_AFTER}
    elif status == 500:
        detail = "The server failed. Its log has the cause."
        if isinstance(error, errors.JobkeelError):  # the ASGI server logs other exceptions
            log.error("A request failed: %s", error)
    title = HTTPStatus(status).phrase
    document = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return document | more, headers


def answer(request: Request, error: Exception) -> Response:
    document, headers = describe(error)
    # The router names the methods of only the first route that has this path.
    if "Allow" in headers and (methods := request.app.openapi()["paths"].get(local_path(request))):
        headers["Allow"] = ", ".join(methods).upper()
    if is_for_program(request):
        return Response(json.dumps(document), document["status"], headers, MEDIA_TYPE)
    is_get = request.method == "GET"
    response = render(request, "error.html", document["status"], problem=document, is_get=is_get)
    response.headers.update(headers)
    return response
