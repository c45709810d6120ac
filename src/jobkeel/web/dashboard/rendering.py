"""From a template to a response, and how values are shown."""

import secrets
import time
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, partial
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from jobkeel.model.records import Record
from jobkeel.web import access
from jobkeel.web.dashboard.obstacles import Obstacles, pause_end
from jobkeel.web.site import caller_of, local_url, site_of
from jobkeel.wording import command, counted, duration, shorten

LONGEST_SHOWN = 20_000
YEAR = 365 * 86400


def size(count: int) -> str:
    for unit, factor in (("MiB", 2**20), ("KiB", 2**10)):
        if count >= factor:
            return f"{count / factor:g} {unit}"
    return f"{count} bytes"


def span(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    return f"{seconds / 86400:,.1f} days" if seconds >= 4 * 86400 else duration(max(seconds, 0))


def as_datetime(moment: datetime | float) -> datetime:
    return moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)


def relative(moment: datetime | float) -> str:
    ahead = as_datetime(moment).timestamp() - time.time()
    if abs(ahead) < 1:
        return "now"
    length = f"{abs(ahead):.0f} s" if abs(ahead) < 120 else span(abs(ahead))
    return f"in {length}" if ahead > 0 else f"{length} ago"


def pretty(data: msgspec.Raw) -> str:
    return shorten(msgspec.json.format(bytes(data), indent=2).decode(), LONGEST_SHOWN)


def mean(column: dict[str, Any]) -> str:
    """A column's mean, with four decimals or eight digits, or more to keep it within its range."""
    exact, least, most = (Decimal(str(column[key])) for key in ("mean", "min", "max"))
    if not -7 < exact.adjusted() < 15:
        return str(column["mean"])
    texts = (f"{exact:.{places}f}" for places in range(max(4, 7 - exact.adjusted()), 25))
    within = next((text for text in texts if least <= Decimal(text) <= most), None)
    # A float may be unable to hold a mean between two long numbers.
    return within.rstrip("0").rstrip(".") if within else str(min(max(exact, least), most))


def ends(text: str, most: int) -> str:
    """Long messages often differ only at their end."""
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"


def arguments(job: Record) -> str:
    """A line for a list, such as `order_id=4711, express=true`."""
    if job.encrypted:
        return "Encrypted arguments"
    try:
        given = msgspec.json.decode(job.args, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return ""
    starts = {name: bytes(memoryview(value)[:400]) for name, value in islice(given.items(), 20)}
    values = (f"{name}={shorten(v.decode(errors='ignore'), 80)}" for name, v in starts.items())
    return shorten(", ".join(values), 240)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (size, span, as_datetime, relative, shorten, mean, ends, arguments, pretty, counted)
    environment.filters.update({each.__name__: each for each in filters}, number="{:,}".format)
    environment.globals.update(command=command, pause_end=pause_end)
    return environment


def url(request: Request, /, *segments: str, **query: object) -> str:
    path = "/".join(quote(segment, safe="") for segment in segments)
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{access.root_of(request)}/{path}{'?' * bool(given)}{given}"


def render(request: Request, template: str, /, status: int = 200, **values: Any) -> Response:
    csrf = access.cookie(request, "csrf") or secrets.token_urlsafe(24)
    is_refresh = "x-jobkeel-refresh" in request.headers
    notice = "" if is_refresh else unquote(access.cookie(request, "notice"))
    caller = caller_of(request)
    page = _templates().get_template(template)
    html = page.render(
        url=partial(url, request),
        here=local_url(request),
        site=site_of(request),
        obstacles=Obstacles(site_of(request).app),
        who=caller,
        may_act=caller is not None and not caller.read_only,
        csrf=csrf,
        notice=notice,
        **values,
    )
    response = HTMLResponse(html.encode(errors="replace"), status)
    if csrf != access.cookie(request, "csrf"):
        access.set_cookie(request, response, "csrf", csrf, YEAR)
    if notice:
        access.set_cookie(request, response, "notice", "", 0)
    return response


def go_to(request: Request, place: str, notice: str = "") -> Response:
    """Redirect to a place within the dashboard, and never to another site."""
    is_inside = place.startswith("/") and place[1:2] not in ("/", "\\") and place.isprintable()
    response = RedirectResponse(access.root_of(request) + (place if is_inside else "/"), 303)
    if notice:
        access.set_cookie(request, response, "notice", quote(shorten(notice, 300), safe=""), 60)
    return response
