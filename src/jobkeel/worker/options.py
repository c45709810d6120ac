"""How a worker is asked to work."""

from typing import Literal

from msgspec import Struct, field

from jobkeel import system
from jobkeel.definitions.options import Defaults


class WorkerOptions(Struct, frozen=True, kw_only=True):
    target: str  # the App's module:name, by which children import it
    queues: tuple[str, ...] = ()  # in strict order; none means all
    weights: tuple[int, ...] = ()  # one for each queue, in place of the strict order
    connections: tuple[str, ...] = ()
    processes: int = field(default_factory=system.processor_count)
    most_processes: int = 0  # above `processes`, the worker scales on waiting time
    threads: int = 1
    async_slots: int = 100
    defaults: Defaults = Defaults()
    sleep: float = 1.0  # between polls, when no hint comes
    stop_when_empty: bool = False
    linger: float = 0.0  # with stop_when_empty: stay for jobs that are due this soon
    give_up_after: float | None = None  # exit when a store is out of reach for this long
    max_jobs: int | None = None
    max_time: float | None = None
    max_memory: int | None = None  # bytes; a child that is larger is replaced between jobs
    grace: float = 25.0
    quiet: bool = False
    log_format: Literal["text", "json"] = "text"
