"""Holding the spawn lock while a worker works, and starting another if it leaves jobs behind."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import StoreError
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import gates, staging
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.spawn import launcher
from jobkeel.spawn.lock import SpawnLock
from jobkeel.spawn.sources import Sources
from jobkeel.worker.supervisor.main import Supervisor

TICK = 0.05
RETAKE_INTERVAL = 1.0
CHANGED = "changed source"


class Handover:
    """Releases the lock as soon as the worker takes no more jobs, not when its last one ends."""

    def __init__(
        self,
        supervisor: Supervisor,
        lock: SpawnLock,
        call_successor: Callable[[], None],
        sources: Sources | None,
        *,
        is_spawned: bool = False,
    ) -> None:
        self._supervisor = supervisor
        self._worker = supervisor.worker
        self._lock = lock
        self._call_successor = call_successor
        self._sources = sources
        self._is_spawned = is_spawned
        self._ended = threading.Event()
        self._seen_wake: float | None = None  # the last wake-up that came before it began to stop
        self._tried = 0.0

    def run(self, on_start: Callable[[], None]) -> str:
        for state in self._worker.connections:
            state.connection.extensions.append(AfterCommit(self._pass_on))
        with suppress(OSError):
            self._keep_lock()
        thread = threading.Thread(target=self._watch, name="jobkeel-handover", daemon=True)
        thread.start()
        try:
            return self._supervisor.run(on_start)
        finally:
            self._ended.set()
            thread.join()

    def _watch(self) -> None:
        worker, lock = self._worker, self._lock
        while True:
            woken_at = lock.woken_at
            if worker.stop_reason or self._ended.is_set():
                break
            self._seen_wake = woken_at
            with suppress(OSError):  # such as a folder that was removed
                self._keep_lock()
            self._ended.wait(TICK)
        if lock.is_held:
            lock.release()
            if worker.stop_reason and self._is_successor_needed():
                self._call_successor()
        while not self._ended.wait(TICK):
            lock.trim_log()

    def _keep_lock(self) -> None:
        if not self._lock.is_held and monotonic() - self._tried >= RETAKE_INTERVAL:
            self._tried = monotonic()
            self._lock.take()
        self._lock.trim_log()
        if self._sources is not None and self._sources.have_changed():
            self._worker.request_stop(CHANGED)

    @property
    def _is_handing_over(self) -> bool:
        reason = self._worker.stop_reason
        return reason == CHANGED or (reason == "restart" and self._is_spawned)

    def _pass_on(self, unit: UnitOfWork) -> None:
        """Its last jobs may leave a retry or a next step, when its successor has ended already."""
        if self._is_handing_over and launcher.leaves_work(unit):
            self._call_successor()

    def _is_successor_needed(self) -> bool:
        woken_at = self._lock.woken_at
        if self._worker.stop_reason != "empty":
            return self._is_handing_over or woken_at != self._seen_wake
        # Only after a wake-up, or jobs that nobody can run would start one worker after another.
        connections = [state.connection for state in self._worker.connections]
        return woken_at is not None and any(map(_may_have_work, connections))


def _may_have_work(connection: Connection) -> bool:
    """A wrong yes is harmless: it starts one more worker, which finds nothing."""
    store = connection.store
    try:
        now = connection.clock.now()
        soon = now + launcher.LINGER
        return bool(
            store.due_cells(now, 1, TIMED)
            or store.due_cells(soon, 1, [gates.GATE, gates.RECHECK, staging.STAGED])
            or any(head.rank <= soon for head in store.heads(1, [SCHEDULED]))
            or store.ready_heads(limit=1)
        )
    except StoreError:
        return True
