"""The thread that applies this code's limits to jobs that were stored under other ones.

It may call the app's key functions, so only the jobs that need their keys wait for it.
"""

import random
from functools import partial
from time import monotonic

from msgspec.structs import replace

from jobkeel.definitions.registry import Registry
from jobkeel.errors import Conflict
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import NO_LIMIT
from jobkeel.model.lanes import parse_ready_lane
from jobkeel.policy import gates, lines
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord
from jobkeel.runtime.rekeying import rekey_front
from jobkeel.worker.services.threads import Services

PAGE = 200


class Rekeying:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._older: set[str] | None = None  # the workers that were here first, and still are
        self._look_at = 0.0

    def step(self) -> None:
        services, state, app = self._services, self._services.state, self._services.worker.app
        if self._older != set() and monotonic() >= self._look_at:
            self._follow_older_workers()
            self._look_at = monotonic() + app.lease / 2
        if not state.to_rekey.wait(app.lease / 2 if self._older else None):
            return
        try:
            for lane, name in state.take_lanes_without_keys().items():
                rekey_front(app, services.connection, app.registry[name], lane)
        except Conflict:  # another worker is at it
            services.closing.wait(random.uniform(0.1, 1.0))
        state.hint()

    def _follow_older_workers(self) -> None:
        """Apply the settings at the start, and again when a worker that may undo them has left."""
        cells = self._services.store.scan_cells(WORKER, NO_LIMIT)
        workers = (cell_value(cell, WorkerRecord) for cell in cells)
        others = {each.id for each in workers if not each.lost} - {self._services.worker.worker_id}
        older = others if self._older is None else others & self._older
        if older != self._older:
            self._apply_settings()
            self._older = older

    def _apply_settings(self) -> None:
        """Give the gates this code's settings, so that no job waits out an older, longer window."""
        services, before = self._services, None
        registry = services.worker.app.registry
        while cells := services.store.scan_cells(gates.GATE, PAGE, before):
            before = cells[-1].key
            now, found = services.connection.clock.now(), (cell_value(c, gates.Gate) for c in cells)
            keys = [gate.key for gate in found if _bring_up_to_date(registry, gate, now)]
            if keys:
                services.connection.transact(partial(_apply, registry=registry, keys=keys))


def _apply(unit: UnitOfWork, registry: Registry, keys: list[str]) -> None:
    unit.load_cells(keys)
    found = filter(None, (unit.cell(key, gates.Gate) for key in keys))
    changed = [gate for gate in found if _bring_up_to_date(registry, gate, unit.now)]
    lines.invite_and_save(unit, changed)


def _bring_up_to_date(registry: Registry, gate: gates.Gate, now: float) -> bool:
    """Return whether this code has other settings for the gate, or drops a limit of its waiters."""
    before = gate.limit, dict(gate.lines)
    for name in gate.lines:
        lane = parse_ready_lane(name)
        if (job := registry.able_to_run(lane)) is None:
            continue
        if own := job.limit_sources.get(gate.limit.source):
            count, seconds = own.settings()
            gate.adopt(replace(gate.limit, count=count, seconds=seconds), now)
        elif not lane.sources <= job.limit_sources.keys():
            gate.lines[name] = False
    return (gate.limit, gate.lines) != before
