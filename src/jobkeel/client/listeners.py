"""Best-effort listeners. What must happen belongs in a failure hook or a callback."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any

from jobkeel.engine.asyncify import complete_in_thread
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.handles.info import JobInfo
from jobkeel.handles.known import KnownJobs
from jobkeel.model.records import Record
from jobkeel.policy.events import EVENTS, events
from jobkeel.policy.unit_of_work import UnitOfWork

log = logging.getLogger("jobkeel")


@dataclass(frozen=True)
class Event:
    """`job` is None for `queue_busy`. Other attributes are the job's, or the details."""

    kind: str
    job: JobInfo | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("job", "details"):
            raise AttributeError(name)
        return self.details[name] if name in self.details else getattr(self.job, name)


Listener = Callable[[Event], object]


class Listeners:
    def __init__(self, registry: KnownJobs) -> None:
        self._registry = registry
        self.by_kind: dict[str, list[Listener]] = {}
        # A worker replaces this, so that a slow listener holds up no outcome.
        self.deliver: Callable[[Event], None] = self.emit

    def add(self, kind: str, listener: Listener) -> None:
        if kind not in EVENTS:
            raise ConfigurationError(f"There is no event {kind!r}. Use {', '.join(sorted(EVENTS))}")
        self.by_kind.setdefault(kind, []).append(listener)

    def observe(self, connection: Connection, unit: UnitOfWork) -> None:
        if self.by_kind:
            for kind, job in events(unit):
                if kind in self.by_kind:
                    info = JobInfo(job, self._registry, connection.name, connection.with_parts)
                    self.deliver(Event(kind, info))

    def emit_started(self, record: Record, connection: str) -> None:
        if "started" in self.by_kind:
            self.emit(Event("started", JobInfo(record, self._registry, connection)))

    def emit(self, event: Event) -> None:
        for listener in self.by_kind.get(event.kind, ()):
            call(listener, event)


def call(listener: Listener, event: Event) -> None:
    try:
        if isawaitable(answer := listener(event)):
            complete_in_thread(lambda: answer)
    except (Exception, SystemExit):
        log.exception("A listener for %r failed", event.kind)
