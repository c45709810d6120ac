"""The thread that keeps this worker's lease on one connection."""

import os
import socket
from collections.abc import Mapping
from time import monotonic

from jobkeel.policy import leases
from jobkeel.policy.leases import WorkerRecord
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.pool import Pool

RENEWALS = 5  # within one lease
WHILE_STARTING = 0.5  # seconds between renewals, which also tell how many slots are ready
RECONNECT_ALLOWANCE = 5.0  # a live worker may need this long to give up on a dead connection


class Lease:
    def __init__(self, services: Services, unready_since: Mapping[Pool, float]) -> None:
        self._services = services
        self._unready_since = unready_since
        self.length = services.worker.app.lease
        self._started: float | None = None
        self._is_starting = True

    def step(self) -> None:
        interval = self.length / RENEWALS
        if self._is_starting:
            interval = min(interval, WHILE_STARTING)
        wait = self._services.lease_until - self.length + interval - monotonic()
        if not self._services.closing.wait(max(0, wait)):
            self.renew()

    def renew(self) -> None:
        services = self._services
        services.connection.store_clock.refresh()
        until = monotonic() + self.length
        expires = services.connection.transact(self._decide, patience=0.5)
        now, had_lapsed = monotonic(), monotonic() > services.safe_until
        if not services.lease_expires:
            services.steady_from = now + self.length / 3
        elif services.connection.store_clock.now() > services.lease_expires - self.length / 2:
            # An outage, or a leap of the store's clock, may have hit all workers, so they get time.
            services.steady_from = now + self.length / 3 + RECONNECT_ALLOWANCE
        services.lease_until = until
        services.lease_expires = (
            expires  # after the above, which a claim in doubt must not find older
        )
        services.safe_until = until - self.length / RENEWALS
        if had_lapsed:
            services.hint()

    def _decide(self, unit: UnitOfWork) -> float:
        services, worker = self._services, self._services.worker
        self._started = self._started or unit.now
        with worker.lock:
            children = [child for child in worker.children() if child.ready]
            self._is_starting = not children or len(children) < len(list(worker.children()))
            running = sum(len(child.running()) for child in children)
            unready = max((monotonic() - at for at in self._unready_since.values()), default=0.0)
        record = WorkerRecord(
            id=worker.worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=self._started,
            polled=services.polled and services.polled + services.connection.store_clock.offset,
            queues=list(worker.options.queues),
            names=sorted(worker.app.registry.by_name),
            processes=len(children),
            slots=sum(child.slots for child in children),
            unready=unready,
            running=running,
            completed=worker.completed,
            stopping=worker.stop_reason is not None,
        )
        return leases.renew(unit, record, self.length)

    def give_up(self) -> None:
        """End the lease, unless jobs are still this worker's: those need it to run out."""
        services = self._services
        if services.doubt_until is not None or services.held:
            return
        services.connection.transact(
            lambda unit: unit.delete_cell(leases.WORKER + services.worker.worker_id)
        )
