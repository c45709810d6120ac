"""The thread that keeps this worker's lease on one connection, and the rescue of others' jobs."""

import os
import socket
from functools import partial
from time import monotonic

from jobkeel.model.cells import cell_value
from jobkeel.model.changes import NO_LIMIT
from jobkeel.policy import declared, leases
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.policy.workers import WORKER, WorkerRecord
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import Lease

RENEWALS = 5  # within one lease
WHILE_STARTING = 0.5  # seconds between renewals, which also publish how many slots are ready
RECONNECT_ALLOWANCE = 5.0  # a live worker may need this long to give up on a dead connection


class LeaseKeeper:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._length = services.worker.app.lease
        self._started: float | None = None
        self._is_starting = True
        jobs = services.worker.app.registry.by_name
        self._is_encrypted = {name: job.encrypted for name, job in jobs.items()}
        self._encrypted = {name: True for name, is_so in self._is_encrypted.items() if is_so}
        self._parameters = {
            name: list(job.signature.parameters)
            for name, job in jobs.items()
            if any(limit.is_exclusive for limit in job.limits)
        }

    def step(self) -> None:
        interval = self._length / RENEWALS
        if self._is_starting:
            interval = min(interval, WHILE_STARTING)
        wait = self._services.state.lease.until - self._length + interval - monotonic()
        if not self._services.closing.wait(max(0, wait)):
            self.renew()

    def renew(self) -> None:
        connection, state, length = self._services.connection, self._services.state, self._length
        connection.store_clock.refresh()
        old, until = state.lease, monotonic() + length
        expires = connection.transact(self._decide, patience=0.5)
        now, rescue_from = monotonic(), old.rescue_from
        if not old.expires:
            rescue_from = now + length / 3
        elif connection.store_clock.now() > old.expires - length / 2:
            # An outage, or a jump of the store's clock, may have made every worker late.
            # The others get time to renew before their jobs are taken from them.
            rescue_from = now + length / 3 + RECONNECT_ALLOWANCE
        state.set_lease(Lease(expires, until, until - length / RENEWALS, rescue_from))
        if now > old.safe_until:  # the claimer has been waiting for a lease
            state.hint()

    def _decide(self, unit: UnitOfWork) -> float:
        worker, polled = self._services.worker, self._services.state.polled
        capacity = worker.capacity()
        if not self._services.state.lease.expires:
            declared.publish(unit, self._is_encrypted)
        elif self._encrypted:  # a worker with older code may have started, and said otherwise
            declared.publish(unit, self._encrypted)
        self._started, self._is_starting = self._started or unit.now, capacity.is_starting
        record = WorkerRecord(
            id=worker.worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=self._started,
            polled=polled and polled + self._services.connection.store_clock.offset,
            queues=list(worker.options.queues),
            names=sorted(worker.app.registry.by_name),
            parameters=self._parameters,
            conflicts=self._services.connection.conflicts.total,
            hot_cell=self._services.connection.conflicts.hot_cell(),
            unwritten_for=self._services.state.unwritten_for(),
            processes=capacity.processes,
            slots=capacity.slots,
            unready=capacity.unready,
            running=capacity.running,
            completed=worker.completed,
            stopping=worker.stop_reason is not None,
        )
        return leases.renew(unit, record, self._length)

    def give_up(self) -> None:
        """End the lease. But if jobs may still be ours, let it run out so that they are rescued."""
        if not self._services.state.may_hold_jobs():
            worker_id = self._services.worker.worker_id
            self._services.connection.transact(partial(leases.end, worker_id=worker_id))


def rescue_step(services: Services) -> None:
    now = services.connection.clock.now()
    services.closing.wait(min(_rescue(services, now) - now, services.worker.app.lease / RENEWALS))


def _rescue(services: Services, now: float) -> float:
    """Take back the jobs of workers whose leases have run out. Return when to look again."""
    lease, length = services.state.lease, services.worker.app.lease
    # A worker that has been out of touch itself cannot tell whether the others are dead.
    if monotonic() < lease.rescue_from or lease.expires - now <= length / 2:
        return now + max(lease.rescue_from - monotonic(), 0.1)
    again = now + length / RENEWALS
    for cell in services.store.scan_cells(WORKER, NO_LIMIT):
        other = cell_value(cell, WorkerRecord)
        if other.expires > now:
            again = min(again, other.expires)
        elif other.id != services.worker.worker_id:
            services.connection.transact(partial(leases.rescue, worker_id=other.id, by=now))
    return again
