"""The thread that keeps this worker's lease on one connection."""

import os
import socket
from collections.abc import Mapping
from time import monotonic

from jobkeel.policy import leases
from jobkeel.policy.leases import WorkerRecord
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.link import Link
from jobkeel.worker.pool import Pool

RENEWALS = 5  # within one lease
WHILE_STARTING = 0.5  # seconds between renewals, which also tell how many slots are ready
RECONNECT_ALLOWANCE = 5.0  # a live worker may need this long to give up on a dead connection


class Lease:
    def __init__(self, link: Link, unready_since: Mapping[Pool, float]) -> None:
        self._link = link
        self._unready_since = unready_since
        self.length = link.desk.app.lease
        self._started: float | None = None
        self._is_starting = True

    def step(self) -> None:
        interval = self.length / RENEWALS
        if self._is_starting:
            interval = min(interval, WHILE_STARTING)
        wait = self._link.lease_until - self.length + interval - monotonic()
        if not self._link.closing.wait(max(0, wait)):
            self.renew()

    def renew(self) -> None:
        link = self._link
        link.connection.store_clock.refresh()
        until = monotonic() + self.length
        expires = link.connection.transact(self._decide, patience=0.5)
        now, had_lapsed = monotonic(), monotonic() > link.safe_until
        if not link.lease_expires:
            link.steady_from = now + self.length / 3
        elif link.connection.store_clock.now() > link.lease_expires - self.length / 2:
            # An outage, or a leap of the store's clock, may have hit all workers, so they get time.
            link.steady_from = now + self.length / 3 + RECONNECT_ALLOWANCE
        link.lease_until = until
        link.lease_expires = expires  # after the above, which a claim in doubt must not find older
        link.safe_until = until - self.length / RENEWALS
        if had_lapsed:
            link.hint()

    def _decide(self, unit: UnitOfWork) -> float:
        link, desk = self._link, self._link.desk
        self._started = self._started or unit.now
        with desk.lock:
            children = [child for child in desk.children() if child.ready]
            self._is_starting = not children or len(children) < len(list(desk.children()))
            running = sum(len(child.running()) for child in children)
            unready = max((monotonic() - at for at in self._unready_since.values()), default=0.0)
        record = WorkerRecord(
            id=desk.worker_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=self._started,
            polled=link.polled and link.polled + link.connection.store_clock.offset,
            queues=list(desk.options.queues),
            names=sorted(desk.app.registry.by_name),
            processes=len(children),
            slots=sum(child.slots for child in children),
            unready=unready,
            running=running,
            completed=desk.completed,
            stopping=desk.stop_reason is not None,
        )
        return leases.renew(unit, record, self.length)

    def give_up(self) -> None:
        """End the lease, unless jobs are still this worker's: those need it to run out."""
        link = self._link
        if link.doubt_until is not None or link.held:
            return
        link.connection.transact(lambda unit: unit.delete_cell(leases.WORKER + link.desk.worker_id))
