"""The pages that list jobs: the search, and the failed ones."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request, params
from msgspec.structs import replace
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.model import checks
from jobkeel.model.changes import Query
from jobkeel.model.records import failure_label, tag_label
from jobkeel.policy import rollups
from jobkeel.web import listing
from jobkeel.web.count_cache import totals
from jobkeel.web.dashboard import failures
from jobkeel.web.dashboard.pages import PAGE, Cursor
from jobkeel.web.dashboard.rendering import render
from jobkeel.web.site import TheSite

router = APIRouter()
MOST_NAMES = 10
GROUPS_ON_A_PAGE = 25
LONGEST_SHARED_PREFIX = 8  # generated ids begin with the time, so shorter prefixes fit millions


def _names_with(app: App, text: str) -> list[str]:
    """The names of jobs that hold `text`: of this App, of live workers, and of recent runs."""
    known = {*app.registry.by_name, *(name for worker in app.workers() for name in worker.names)}
    for connection in app.connections():
        known.update(name for _, name, _ in rollups.total(connection.unit_of_work()).series())
    fitting = sorted((name for name in known if text.lower() in name.lower()), key=len)
    return fitting or [text]


def _alternatives(query: Query, text: str, names: list[str]) -> Iterator[Query]:
    if not checks.is_name(text):
        return
    yield from (replace(query, name=name) for name in names if query.name in (None, name))
    if query.label is None:
        yield replace(query, label=tag_label(text))
    if len(text) >= LONGEST_SHARED_PREFIX or not text.startswith("0"):
        yield replace(query, id_prefix=text)


@router.get("/jobs")
def jobs(
    request: Request,
    site: TheSite,
    state: str = "",
    queue: str = "",
    name: str = "",
    tag: str = "",
    parent: str = "",
    q: str = "",
    cursor: Cursor = "",
) -> Response:
    filters = listing.filters_from(state=state, queue=queue, name=name, tag=tag, parent=parent)
    names = _names_with(site.app, text) if (text := q.strip()) else []
    if text:
        search = partial(_alternatives, text=text, names=names[:MOST_NAMES])
        page = listing.page(site.app, filters, cursor, PAGE, search)
    else:
        page = listing.page(site.app, filters, cursor, PAGE)
    by_queue = site.count_cache.counts()
    return render(
        request,
        "jobs.html",
        page=page,
        cursor=cursor,
        chosen={
            "state": state,
            "queue": queue,
            "name": name,
            "tag": tag,
            "parent": parent,
            "q": text,
        },
        queues=sorted({*by_queue, queue} - {""}),
        counts=totals(counts for each, counts in by_queue.items() if queue in ("", each)),
        unsearched=names[MOST_NAMES:],
    )


@router.get("/failed")
def failed(
    request: Request,
    site: TheSite,
    group: str = "",
    start: Annotated[int, params.Query(ge=0, le=10**9)] = 0,
    cursor: Cursor = "",
) -> Response:
    found, members = failures.listing(site.app, start, GROUPS_ON_A_PAGE, group or None), None
    if group and found.groups:
        label, filters = failure_label(group), listing.filters_from(state="failed")
        members = listing.page(site.app, filters, cursor, PAGE, lambda q: [replace(q, label=label)])
    return render(
        request,
        "failed.html",
        listing=found,
        target=failures.target,
        members=members,
        group=group,
        start=start,
        cursor=cursor,
    )
