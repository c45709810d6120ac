"""A worker's time at the post: from taking it to leaving it in good hands."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import StoreError
from jobkeel.model.lanes import SCHEDULED
from jobkeel.policy import gates
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.spawn import launcher
from jobkeel.spawn.post import Post
from jobkeel.spawn.sources import Sources
from jobkeel.worker.supervisor.main import Supervisor

TICK = 0.05
RETAKE_INTERVAL = 1.0
CHANGED = "changed source"


class Duty:
    """Leaves the post as soon as the worker takes no more jobs, not when its last one ends."""

    def __init__(
        self,
        supervisor: Supervisor,
        post: Post,
        call_successor: Callable[[], None],
        sources: Sources | None,
        *,
        is_spawned: bool = False,
    ) -> None:
        self._supervisor = supervisor
        self._worker = supervisor.worker
        self._post = post
        self._call_successor = call_successor
        self._sources = sources
        self._is_spawned = is_spawned
        self._ended = threading.Event()
        self._answered: float | None = None  # the bell, as it was while the worker still worked
        self._tried = 0.0

    def run(self, on_start: Callable[[], None]) -> str:
        for state in self._worker.connections:
            state.connection.extensions.append(AfterCommit(self._pass_on))
        with suppress(OSError):
            self._keep_post()
        thread = threading.Thread(target=self._watch, name="jobkeel-duty", daemon=True)
        thread.start()
        try:
            return self._supervisor.run(on_start)
        finally:
            self._ended.set()
            thread.join()

    def _watch(self) -> None:
        worker, post = self._worker, self._post
        while True:
            rung_at = post.rung_at
            if worker.stop_reason or self._ended.is_set():
                break
            self._answered = rung_at
            with suppress(OSError):  # such as a folder that was removed
                self._keep_post()
            self._ended.wait(TICK)
        if post.is_held:
            post.leave()
            if worker.stop_reason and self._is_successor_needed():
                self._call_successor()
        while not self._ended.wait(TICK):
            post.trim_log()

    def _keep_post(self) -> None:
        if not self._post.is_held and monotonic() - self._tried >= RETAKE_INTERVAL:
            self._tried = monotonic()
            self._post.take()
        self._post.trim_log()
        if self._sources is not None and self._sources.have_changed():
            self._worker.request_stop(CHANGED)

    @property
    def _is_handing_over(self) -> bool:
        reason = self._worker.stop_reason
        return reason == CHANGED or (reason == "restart" and self._is_spawned)

    def _pass_on(self, unit: UnitOfWork) -> None:
        """The last jobs may leave a retry or a next step, after the successor has come and gone."""
        if self._is_handing_over and launcher.leaves_work(unit):
            self._call_successor()

    def _is_successor_needed(self) -> bool:
        rung_at = self._post.rung_at
        if self._worker.stop_reason != "empty":
            return self._is_handing_over or rung_at != self._answered
        # Without a ring, jobs that nobody can run would start one worker after another.
        connections = [state.connection for state in self._worker.connections]
        return rung_at is not None and any(map(_may_have_work, connections))


def _may_have_work(connection: Connection) -> bool:
    """It may err toward yes: that costs one more worker, which finds nothing."""
    store = connection.store
    try:
        now = connection.clock.now()
        soon = now + launcher.LINGER
        return bool(
            store.due_cells(now, 1, TIMED)
            or store.due_cells(soon, 1, [gates.GATE])
            or any(head.rank <= soon for head in store.heads(1, [SCHEDULED]))
            or store.ready_heads()
        )
    except StoreError:
        return True
