"""The HTTP quota: a rate for each client, and a limit on all unfinished submitted jobs."""

import math
from typing import NamedTuple

from msgspec import Struct

from jobkeel.errors import JobkeelError
from jobkeel.model.ids import digest
from jobkeel.model.plans import Receipt, Submission
from jobkeel.policy import submission as submitting
from jobkeel.policy.unit_of_work import UnitOfWork

WINDOW, PENDING = "http-window:", "http-pending"
MINUTE = 60.0
PAGE = 100


class Quota(NamedTuple):
    rate: int  # submissions a minute, for each client
    pending: int  # unfinished jobs, of all clients together


class Allowance(NamedTuple):
    limit: int
    remaining: int
    reset: int  # seconds until there is room for more


class TooFast(JobkeelError):
    def __init__(self, allowance: Allowance) -> None:
        super().__init__(
            f"This client has made {allowance.limit:,} submissions within a minute, which is the "
            f"limit. Try again in {allowance.reset} s."
        )
        self.allowance = allowance


class TooManyPending(JobkeelError):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"{limit:,} submitted jobs are unfinished, which is the limit. Try again when "
            "workers have caught up."
        )


class Window(Struct):
    """A client's last minute. An entry is one second's submissions: their last time, and count."""

    entries: list[tuple[float, int]] = []

    def allowance(self, limit: int, now: float) -> Allowance:
        self.entries = [entry for entry in self.entries if entry[0] + MINUTE > now]
        used = sum(count for _, count in self.entries)
        reset = math.ceil(self.entries[0][0] + MINUTE - now) if self.entries else 0
        return Allowance(limit, max(0, limit - used), min(reset, int(MINUTE)))

    def count(self, now: float) -> None:
        if self.entries and int(self.entries[-1][0]) >= int(now):
            latest, count = self.entries.pop()
            self.entries.append((max(latest, now), count + 1))
        else:
            self.entries.append((now, 1))


class Pending(Struct):
    """Submitted jobs that were unfinished when last checked. Workers never change this list."""

    ids: list[str] = []
    weed_at: int = PAGE  # the length at which finished jobs are next removed from `ids`


def submit(
    unit: UnitOfWork, submission: Submission, client: str, quota: Quota
) -> tuple[Receipt, Allowance]:
    """Store and count one job, or raise. A repeated idempotency key is exempt from the quota."""
    key = WINDOW + digest(client)
    unit.load_cells([key, PENDING])
    if replayed := submitting.replay(unit, submission):
        return replayed[0], (unit.cell(key, Window) or Window()).allowance(quota.rate, unit.now)
    allowance = count(unit, client, quota)
    [receipt] = submitting.submit(unit, submission)
    if not receipt.duplicate:
        _add_pending(unit, receipt.id, quota.pending)
    return receipt, allowance


def count(unit: UnitOfWork, client: str, quota: Quota) -> Allowance:
    """Count one request against the client's rate, or raise."""
    key = WINDOW + digest(client)
    window = unit.cell(key, Window) or Window()
    if not (allowance := window.allowance(quota.rate, unit.now)).remaining:
        raise TooFast(allowance)
    window.count(unit.now)
    unit.save_cell(key, window, unit.now + MINUTE + 1)
    return window.allowance(quota.rate, unit.now)


def _add_pending(unit: UnitOfWork, job_id: str, limit: int) -> None:
    pending = unit.cell(PENDING, Pending) or Pending()
    if len(pending.ids) >= min(limit, pending.weed_at):
        pages = (pending.ids[start : start + PAGE] for start in range(0, len(pending.ids), PAGE))
        # A job that ends meanwhile is only counted a little longer.
        jobs = (job for page in pages for job in unit.stale_jobs(page).values())
        pending.ids = [job.id for job in jobs if job.finished is None]
        pending.weed_at = len(pending.ids) + PAGE
    if len(pending.ids) >= limit:
        raise TooManyPending(limit)
    pending.ids.append(job_id)
    unit.save_cell(PENDING, pending)
