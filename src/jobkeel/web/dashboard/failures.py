"""Failed jobs, grouped by what went wrong."""

import re
from dataclasses import dataclass

from jobkeel.app.application import App
from jobkeel.errors import WrongState
from jobkeel.handles.info import JobInfo
from jobkeel.handles.selection import Action, Filters, Selection
from jobkeel.model.ids import digest
from jobkeel.model.records import Record, State
from jobkeel.policy import operations
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.web import listing

PAGE = 250
MOST_JOBS, MOST_BYTES = 2000, 20 * 2**20
_VARYING = re.compile(r"[0-9a-fA-F-]*[0-9][0-9a-fA-F-]*")


@dataclass
class Group:
    key: str
    latest: JobInfo
    count: int = 0

    @property
    def target(self) -> str:
        """What its buttons send. The job's name is included so that only that job is searched."""
        return f"{self.key} {self.latest.name}"


def group_key(job: Record) -> str:
    """The same for failures of one job whose messages differ only in numbers and ids."""
    if job.error is None:
        return digest(job.name)
    message = "" if job.encrypted else _VARYING.sub("#", job.error.message[:200])
    return digest(job.name, job.error.type, message)


def latest(app: App, filters: Filters, cursor: str | None) -> listing.Page:
    """As many failed jobs as one page can read quickly."""
    jobs: list[JobInfo] = []
    size = 0
    while len(jobs) < MOST_JOBS and size < MOST_BYTES:
        found, cursor = listing.page(app, {**filters, "state": State.FAILED}, cursor, PAGE)
        jobs += found
        size += sum(len(job.record.args) for job in found)
        if cursor is None:
            break
    return listing.Page(jobs, cursor)


def grouped(jobs: list[JobInfo]) -> list[Group]:
    groups: dict[str, Group] = {}
    for job in jobs:
        key = group_key(job.record)
        groups.setdefault(key, Group(key, job)).count += 1
    return sorted(groups.values(), key=lambda group: -group.count)


def retry_group(app: App, target: str) -> int:
    count = _act_on_group(app, target, operations.retry)
    app.run_inline_jobs()
    return count


def delete_group(app: App, target: str) -> int:
    return _act_on_group(app, target, operations.delete)


def _act_on_group(app: App, target: str, action: Action) -> int:
    """Act on every job of a group, also those beyond what the page read."""
    key, _, name = target.partition(" ")

    def if_member(unit: UnitOfWork, job: Record) -> None:
        if group_key(job) != key:
            raise WrongState(f"Job {job.id} failed in another way.")
        action(unit, job)

    selections = (Selection({"name": name}, (State.FAILED,), each) for each in app.connections())
    return sum(selection.act(if_member) for selection in selections)
