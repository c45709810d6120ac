"""The cells of the chains that a writer has just moved on, to save it a read at the next step."""

from collections.abc import Iterable

from jobkeel.model.changes import Cell
from jobkeel.model.records import Record, State
from jobkeel.policy import groups
from jobkeel.policy.unit_of_work import UnitOfWork

MOST_JOBS = 64  # in a larger write, one read is shared by so many that it does not matter


class RecentChains:
    """Between a step's start and its end, its chain seldom changes. If it has, the commit fails."""

    def __init__(self) -> None:
        self._by_job: dict[str, list[Cell]] = {}

    def remember(self, committed: UnitOfWork) -> None:
        written = committed.written_cells
        if not written or len(committed.after) > MOST_JOBS:
            return
        for job in committed.after.values():
            if job.state is State.READY and job.places:
                chain, step = job.places[-1].group, job.places[-1].step
                keys = (chain, groups.page_key(chain, step))
                if chain.startswith(groups.CHAIN):
                    self._by_job[job.id] = [written[key] for key in keys if key in written]
        while len(self._by_job) > MOST_JOBS:  # other workers ran those steps
            del self._by_job[next(iter(self._by_job))]

    def recall(self, unit: UnitOfWork, jobs: Iterable[Record]) -> None:
        """Each cell is offered once, so the try after a conflict reads the store."""
        if self._by_job:
            for job in jobs:
                if job.places:
                    unit.recall_cells(self._by_job.pop(job.id, ()))
