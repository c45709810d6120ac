"""What an enqueue returns: an id, and a way to wait for the end."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from jobkeel.engine.asyncify import asyncify, in_thread
from jobkeel.engine.connection import Connection
from jobkeel.errors import BatchNotFound, JobFailed, JobNotFound, ResultTimeout, StoreUnavailable
from jobkeel.handles import lookup
from jobkeel.handles.info import BatchInfo, JobInfo
from jobkeel.handles.known import KnownJob, KnownJobs, Sent
from jobkeel.handles.results import BatchResults
from jobkeel.handles.selection import cancel_matching
from jobkeel.model import checks, parts
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import CHUNK, NO_LIMIT, Query
from jobkeel.model.checks import Duration
from jobkeel.model.encryption import unseal
from jobkeel.model.records import State
from jobkeel.policy import groups, operations

R = TypeVar("R")
T = TypeVar("T")
OUTAGE_PATIENCE = 30.0


class Waiter(Generic[T]):
    """Calls `look`, at growing intervals, until it returns something."""

    def __init__(
        self, handle: "BaseHandle", look: Callable[[], T | None], timeout: Duration | None
    ) -> None:
        self._handle, self._look = handle, look
        self._seconds = float("inf") if timeout is None else checks.seconds(timeout, "timeout")
        self._began = self._answered = time.monotonic()

    def _try(self) -> T | None:
        handle = self._handle
        if handle.connection.inline:
            handle.connection.inline.drain(inside_job=True)
        try:
            found = self._look()
        except (JobNotFound, BatchNotFound):
            if handle.duplicate is not None:
                raise
            return None  # it is still in an outbox
        except StoreUnavailable:
            if time.monotonic() > min(
                self._answered + OUTAGE_PATIENCE, self._began + self._seconds
            ):
                raise
            return None
        self._answered = time.monotonic()
        return found

    def _pauses(self) -> Iterator[float]:
        while (waited := time.monotonic() - self._began) < self._seconds:
            yield min(0.002 + waited / 10, 0.25, self._seconds - waited)
        raise ResultTimeout(
            f"{self._handle.id} has not ended after {self._seconds:g} s. Is a worker running?"
        )

    def wait(self) -> T:
        pauses = self._pauses()
        while (found := self._try()) is None:
            time.sleep(next(pauses))
        return found

    async def await_(self) -> T:
        import asyncio

        pauses = self._pauses()
        while (found := await in_thread(self._try)) is None:
            await asyncio.sleep(next(pauses))
        return found


class BaseHandle:
    __slots__ = ("_registry", "connection", "duplicate", "id")

    def __init__(
        self, registry: KnownJobs, connection: Connection, id: str, duplicate: bool | None
    ) -> None:
        self._registry, self.connection, self.id = registry, connection, id
        self.duplicate = duplicate  # None if that is not known yet

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}{' duplicate' if self.duplicate else ''}>"

    def _members(self, key: str, states: tuple[State, ...], limit: int = NO_LIMIT) -> list[JobInfo]:
        query = Query(label=key, states=states, limit=limit)
        found = self.connection.read(lambda store: store.search(query))
        return [
            JobInfo(job, self._registry, self.connection.name)
            for job in self.connection.whole(found[::-1])
        ]


class Handle(BaseHandle, Generic[R]):
    """An enqueued job. For a duplicate, it is the job that was there first."""

    __slots__ = ("_job",)

    def __init__(
        self,
        registry: KnownJobs,
        job: KnownJob,
        connection: Connection,
        id: str,
        duplicate: bool | None,
    ) -> None:
        self._registry, self.connection, self.id, self.duplicate = (
            registry,
            connection,
            id,
            duplicate,
        )
        self._job = job

    def info(self) -> JobInfo:
        if info := lookup.find_job(self.connection, self._registry, self.id):
            return info
        raise JobNotFound(
            f"There is no job {self.id!r}. It was pruned or deleted, or its transaction has not "
            "committed."
        )

    def cancel(self) -> None:
        lookup.act_on_job(self.connection, self.info().id, operations.cancel)

    def signal(
        self, name: str, value: object = None, *, tx: object = None, key: str | None = None
    ) -> None:
        """Send a value to the job's `receive`. For 24 hours, the same `key` sends nothing more."""
        self._registry.signals.send(self._sent(name, value, key), tx)

    async def asignal(
        self, name: str, value: object = None, *, tx: object = None, key: str | None = None
    ) -> None:
        await self._registry.signals.asend(self._sent(name, value, key), tx)

    def _sent(self, name: str, value: object, key: str | None) -> Sent:
        return Sent(self.id, name, value, key, self.connection, self._job.encrypted)

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the job. Raises `JobFailed` unless it succeeds, or `TimeoutError`."""
        return self._result_of(Waiter(self, self._ended, timeout).wait())

    async def aresult(self, timeout: Duration | None = None) -> R:
        return self._result_of(await Waiter(self, self._ended, timeout).await_())

    def _ended(self) -> JobInfo | None:
        """Its values are read only once it has ended."""
        found = self.connection.read(lambda store: store.jobs([self.id]))
        if found and found[0].finished is None:
            return None
        if found and not parts.parts_of(found[0]):
            return JobInfo(found[0], self._registry, self.connection.name)
        info = self.info()
        return info if info.finished else None

    def _result_of(self, info: JobInfo) -> R:
        if info.state is not State.SUCCEEDED:
            raise failure_of(info)
        data = unseal(info.record.result, info.record.encrypted)
        result: R = self._job.signature.decode_result(data)
        return result

    ainfo = asyncify(info)
    acancel = asyncify(cancel)


def failure_of(info: JobInfo) -> JobFailed:
    verb = "failed" if info.state is State.FAILED else f"was {info.state}"
    reason = f": {info.public_error}" if info.public_error else ""
    return JobFailed(f"{info.name} ({info.id}) {verb}{reason}", info)


class BatchHandle(BaseHandle):
    __slots__ = ()

    def info(self) -> BatchInfo:
        return lookup.find_batch([self.connection], self.id)[1]

    def jobs(self) -> list[JobInfo]:
        """Its members, in order of arrival."""
        return self._members(groups.BATCH + self.id, tuple(State))

    def results(self) -> BatchResults:
        """The members' results, in the order of adding. Async code uses `async for`."""
        return BatchResults(self.connection, self._registry, groups.BATCH + self.id)

    def cancel(self) -> None:
        lookup.cancel_batch([self.connection], self.id)

    def wait(self, timeout: Duration | None = None) -> BatchInfo:
        """Wait until every member has ended, however it ended."""
        return Waiter(self, self._ended, timeout).wait()

    async def await_(self, timeout: Duration | None = None) -> BatchInfo:
        return await Waiter(self, self._ended, timeout).await_()

    def _ended(self) -> BatchInfo | None:
        info = self.info()
        return info if info.finished else None

    ainfo = asyncify(info)
    ajobs = asyncify(jobs)
    aresults = results
    acancel = asyncify(cancel)


class ChainHandle(BaseHandle):
    __slots__ = ()

    def jobs(self) -> list[JobInfo]:
        """Its steps, in order of arrival."""
        return self._members(groups.CHAIN + self.id, tuple(State))

    def cancel(self) -> None:
        cancel_matching(self.connection, {"chain": self.id})

    def result(self, timeout: Duration | None = None) -> Any:
        """The last step's result, a list if that is a batch.

        Raises `JobFailed` if the chain stopped, and `JobNotFound` if the steps that show how
        it ended have been pruned or deleted.
        """
        return self._result_of(Waiter(self, self._ended, timeout).wait())

    async def aresult(self, timeout: Duration | None = None) -> Any:
        return await in_thread(self._result_of, await Waiter(self, self._ended, timeout).await_())

    def _chain(self) -> groups.Chain:
        for cell in self.connection.read(lambda store: store.cells([groups.CHAIN + self.id])):
            return cell_value(cell, groups.Chain)
        raise JobNotFound(
            f"There is no chain {self.id!r}. It was pruned, or its transaction has not committed."
        )

    def _ended(self) -> groups.Chain | None:
        chain = self._chain()
        return chain if chain.finished is not None else None

    def _result_of(self, chain: groups.Chain) -> Any:
        key = groups.CHAIN + self.id
        if chain.order:
            for state in (State.FAILED, State.CANCELLED, State.SKIPPED):
                for step in self._members(key, (state,), CHUNK):
                    # If the step that stopped the chain was deleted, a skipped one is reported.
                    if state is not State.SKIPPED or step.record.abandoned_by:
                        raise failure_of(step)
            raise JobNotFound(f"Chain {self.id} stopped at a step that was pruned or deleted.")
        if chain.last is None:
            return None
        if chain.last.startswith(groups.BATCH):
            return list(BatchResults(self.connection, self._registry, chain.last))
        if last := lookup.find_job(self.connection, self._registry, chain.last):
            return last.result
        raise JobNotFound(f"The last step of chain {self.id} was pruned or deleted.")

    ajobs = asyncify(jobs)
    acancel = asyncify(cancel)
