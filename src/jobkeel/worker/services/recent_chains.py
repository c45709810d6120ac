"""What a worker keeps of the chains that it has just moved on, to save reads at their next step."""

from collections.abc import Iterable

from jobkeel.model.changes import Cell
from jobkeel.model.records import Record, State
from jobkeel.policy import groups
from jobkeel.policy.unit_of_work import UnitOfWork

MOST_JOBS = 64  # in a larger commit, each read is shared by so many that it does not matter


def next_steps(committed: UnitOfWork) -> list[Record]:
    """The jobs that a small commit has let out of waiting."""
    waited = committed.before.values() if len(committed.before) <= MOST_JOBS else ()
    jobs = [committed.after[job.id] for job in waited if job.state is State.WAITING]
    return [job for job in jobs if job.state is State.READY]


class RecentChains:
    """Between a step's start and its end, its chain seldom changes. If it has, the commit fails."""

    def __init__(self) -> None:
        self._by_job: dict[str, dict[str, Cell]] = {}

    def remember(self, committed: UnitOfWork) -> None:
        steps = [job for job in next_steps(committed) if job.places]
        known = committed.known_cells() if steps else {}
        for job in steps:
            chain, step = job.places[-1].group, job.places[-1].step
            if chain.startswith(groups.CHAIN):
                keys = (chain, groups.page_key(chain, step))
                self._by_job[job.id] = {key: cell for key in keys if (cell := known.get(key))}
        while len(self._by_job) > MOST_JOBS:  # other workers ran those steps
            del self._by_job[next(iter(self._by_job))]

    def recall(self, unit: UnitOfWork, jobs: Iterable[Record]) -> None:
        """Each cell is offered once, so the try after a conflict reads the store."""
        for job in jobs if self._by_job else ():
            if job.places and (cells := self._by_job.pop(job.id, None)):
                unit.assume_cells(cells)
