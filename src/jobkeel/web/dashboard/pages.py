"""The overview, and the pages that list batches, queues, workers and schedules."""

from collections import defaultdict
from datetime import UTC
from heapq import nlargest
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from jobkeel.app.application import App
from jobkeel.client.backlog import QueueSummary
from jobkeel.definitions.schedules import Schedule
from jobkeel.engine.connection import distinct
from jobkeel.handles.selection import Filters
from jobkeel.model.ids import new_id
from jobkeel.model.records import State
from jobkeel.policy import rollups
from jobkeel.policy.rollups import PERIODS, Rollup, RunCounts, combined
from jobkeel.policy.schedules import Cron
from jobkeel.web import listing
from jobkeel.web.count_cache import totals
from jobkeel.web.dashboard import charts, failures
from jobkeel.web.dashboard.obstacles import Obstacles
from jobkeel.web.dashboard.rendering import render
from jobkeel.web.schedules import stored_page
from jobkeel.web.site import TheSite

router = APIRouter()
PAGE = 50
Cursor = Annotated[str, Query(pattern=listing.CURSOR)]


def _history(app: App, period: str, now: float) -> list[tuple[Rollup, ...]]:
    """For each slot, every connection's roll-up."""
    units = [connection.unit_of_work() for connection in distinct(app.connections())]
    each = [rollups.history(unit, PERIODS[period], now) for unit in units]
    return list(zip(*each, strict=True))


@router.get("/")
def overview(
    request: Request,
    site: TheSite,
    period: Literal["", "5m", "1h", "24h", "7d"] = "",
    queue: str = "",
    name: str = "",
) -> Response:
    shown = period or "1h"
    now = site.app.connections()[0].clock.now()
    history = _history(site.app, shown, now)
    if not period and not any(part.by_queue for slot in history[:-5] for part in slot):
        shown, history = "5m", _history(site.app, "5m", now)  # the hour would look empty
    by_slot = [combined() for _ in history]
    by_job: defaultdict[tuple[str, str], RunCounts] = defaultdict(combined)
    for in_slot, parts in zip(by_slot, history, strict=True):
        for part in parts:
            for its_queue, its_name, run_counts in part.series():
                if queue in ("", its_queue) and name in ("", its_name):
                    in_slot.add(run_counts)
                    by_job[its_name, its_queue].add(run_counts)
    queues = site.count_cache.queues([queue] if queue else None)
    return render(
        request,
        "overview.html",
        period=shown,
        chosen_period=period,
        periods=PERIODS,
        reach=charts.length(PERIODS[shown].step * PERIODS[shown].slots),
        queue=queue,
        name=name,
        charts=charts.charts(by_slot, PERIODS[shown], now),
        axis=charts.axis(PERIODS[shown], now),
        run_counts=combined(by_slot),
        by_job=sorted(by_job.items(), key=lambda item: (-item[1].runs, item[0])),
        queues=_longest_waiting(site.app, queues),
        queue_count=len(queues),
        counts=totals(each.counts for each in queues),
        workers=site.app.workers(),
        control=site.app.paused(),
    )


def _longest_waiting(app: App, queues: list[QueueSummary]) -> list[QueueSummary]:
    if len(queues) <= PAGE:
        return queues
    at_limits = Obstacles(app).wait_at_limits
    return nlargest(PAGE, queues, key=lambda each: (at_limits(each) or each.wait or 0, each.paused))


@router.get("/queues")
def queues(request: Request, site: TheSite, q: str = "", cursor: str = "") -> Response:
    found = [each for each in site.count_cache.queues() if each.name > cursor and q in each.name]
    return render(
        request,
        "queues.html",
        queues=found[:PAGE],
        q=q,
        cursor=cursor,
        next_cursor=found[PAGE - 1].name if len(found) > PAGE else None,
        control=site.app.paused(),
        workers=site.app.workers(),
    )


@router.get("/batches")
def batches(request: Request, site: TheSite, cursor: str = "") -> Response:
    found, next_cursor = listing.batch_page(site.app, cursor, PAGE)
    return render(request, "batches.html", batches=found, cursor=cursor, next_cursor=next_cursor)


@router.get("/batches/{id:path}")
def batch(
    request: Request, site: TheSite, id: str, state: State | None = None, cursor: Cursor = ""
) -> Response:
    found = site.app.get_batch(id)
    failed = failures.target(failures.of_batch(site.app, found))
    page = listing.page(site.app, Filters(batch=id, state=state), cursor, PAGE)
    return render(
        request, "batch.html", batch=found, page=page, state=state, cursor=cursor, failed=failed
    )


@router.get("/workers")
def workers(request: Request, site: TheSite) -> Response:
    return render(request, "workers.html", workers=site.app.workers())


@router.get("/schedules")
def schedules(request: Request, site: TheSite) -> Response:
    rows = [_schedule_row(each) for each in site.app.schedules]
    return render(request, "schedules.html", schedules=rows, workers=site.app.workers())


@router.get("/schedules/stored")
def stored_schedules(
    request: Request, site: TheSite, prefix: str = "", cursor: str = ""
) -> Response:
    found, next_cursor = stored_page(site.app, prefix, cursor, PAGE)
    return render(
        request,
        "stored_schedules.html",
        schedules=found,
        prefix=prefix,
        cursor=cursor,
        next_cursor=next_cursor,
        new_id=new_id,
        workers=site.app.workers(),
    )


def _schedule_row(schedule: Schedule) -> dict[str, object]:
    row = schedule.to_dict()
    zone = schedule.timetable.zone if isinstance(schedule.timetable, Cron) else UTC
    return row | {
        "next_in_zone": row["next_run"] and row["next_run"].astimezone(zone),
        "work": repr(schedule.work),
        "target": f"{new_id()} {schedule.identity}",
    }
