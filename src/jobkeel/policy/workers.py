"""What workers say of themselves, and which jobs they could take."""

from msgspec import Struct

from jobkeel.model.changes import NO_LIMIT, KeyRange
from jobkeel.model.lanes import parameter_names
from jobkeel.policy import operations
from jobkeel.policy.turns import Turn
from jobkeel.policy.unit_of_work import UnitOfWork

WORKER = "worker:"


class WorkerRecord(Struct, kw_only=True):
    id: str
    host: str
    pid: int
    started: float
    renewed: float = 0.0
    expires: float = 0.0
    polled: float = 0.0  # when it last looked for work, or had no room for more
    queues: list[str] = []  # empty for all
    names: list[str] = []  # the jobs that it knows
    # Their arguments' names, for the jobs that have a concurrency limit of 1.
    parameters: dict[str, list[str]] = {}
    processes: int = 0
    slots: int = 0
    unready: float = 0.0  # for how many seconds some kind of job has had no child to run it
    running: int = 0
    completed: int = 0
    conflicts: int = 0  # commits that it had to make again
    hot_cell: str | None = None  # what most of its recent conflicts were about, if they were many
    unwritten_for: float = 0.0  # the age of its oldest outcome that is not stored yet
    stopping: bool = False
    lost: bool = False  # its jobs have been rescued

    def serves(self, queue: str) -> bool:
        return not self.queues or queue in self.queues

    def can_run(self, queue: str, name: str, parameters: frozenset[str]) -> bool:
        """Whether this worker could take such a job.

        `parameters` may also name a field inside an argument. Workers do not list those, so the
        answer is then False.
        """
        known = self.parameters.get(name)
        is_known = name in self.names and (known is None or parameters.issubset(known))
        return is_known and self.serves(queue) and not (self.lost or self.stopping)


class LiveWorkers:
    """Which jobs could start, judged by the workers and the pauses of one moment."""

    def __init__(self, unit: UnitOfWork) -> None:
        [keys] = unit.stale_scan([KeyRange(WORKER)], NO_LIMIT)
        workers = (unit.stale_cell(key, WorkerRecord) for key in keys)
        self._workers = [worker for worker in workers if worker and worker.expires > unit.now]
        self._control = operations.control(unit)

    def can_start(self, turn: Turn) -> bool:
        names = parameter_names(turn.parameters)
        return not self._control.is_paused(turn.queue) and any(
            worker.can_run(turn.queue, turn.name, names) for worker in self._workers
        )
