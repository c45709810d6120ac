"""The pages that list jobs: the search, and the failed ones."""

from typing import Annotated

from fastapi import APIRouter, Request, params
from starlette.responses import Response

from jobkeel.model.records import failure_label
from jobkeel.web import listing, searching
from jobkeel.web.count_cache import totals
from jobkeel.web.dashboard import failures
from jobkeel.web.dashboard.pages import PAGE, Cursor
from jobkeel.web.dashboard.rendering import render
from jobkeel.web.site import TheSite

router = APIRouter()
GROUPS_ON_A_PAGE = 25
QUEUES_TO_CHOOSE = 200  # with more, the name is typed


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
    page: listing.Page | searching.Page
    if text := q.strip():
        filters["text"] = text
        page = searching.page(site.app, filters, cursor, PAGE)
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
        queues=sorted({*by_queue, queue} - {""}) if len(by_queue) <= QUEUES_TO_CHOOSE else None,
        counts=totals(counts for each, counts in by_queue.items() if queue in ("", each)),
        unsearched=page.unsearched if isinstance(page, searching.Page) else 0,
        is_live=not text,  # a search may read every job, which is too much to repeat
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
        members = listing.page(site.app, filters, cursor, PAGE, label)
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
