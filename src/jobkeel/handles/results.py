"""The results of a workflow's parts, read from the store page by page."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice, repeat
from typing import Any

from msgspec import json

from jobkeel.engine.asyncify import in_thread
from jobkeel.engine.connection import Connection
from jobkeel.errors import BatchNotFound, JobNotFound
from jobkeel.handles import lookup
from jobkeel.handles.known import KnownJobs
from jobkeel.model.changes import Query
from jobkeel.model.encryption import unseal
from jobkeel.model.records import Part, Previous, Record, State
from jobkeel.policy import groups
from jobkeel.policy.groups import Batch, Chain
from jobkeel.policy.unit_of_work import UnitOfWork

PAGE = 500


class NewerResult(BaseException):
    """A job read a result with parts that its code lacks, so it must wait for another worker.

    It is not an `Exception`, so that the job's own handlers let it pass.
    """

    def __init__(self, job: str, paths: list[str]) -> None:
        # The comma keeps these out of the lane's name, which is for the reader's own arguments.
        self.paths = tuple(f"result{path}, of {job}" for path in sorted(set(paths)))
        super().__init__(*self.paths)


def decode_result(registry: KnownJobs, source: Record | Previous, *, in_job: bool) -> Any:
    """With its annotated type, if this program knows the job."""
    data, job = unseal(source.result, source.encrypted), registry.get(source.name)
    if in_job and job and (paths := job.signature.unknown_in_result(data)):
        raise NewerResult(source.name, paths)
    return job.signature.decode_result(data) if job else json.decode(data)


def _result_part(job: Record) -> list[Part]:
    return [job.result_part] if job.result_part else []


def _successes(jobs: list[Record]) -> int:
    return sum(job.state is State.SUCCEEDED for job in jobs)


class BatchResults:
    """A batch's results, in the order in which its members were added. Each pass reads anew.

    A member that has not succeeded gives None. A chain gives its last step's result. A batch
    gives that of its `then`, or else a list of its own results.
    """

    def __init__(
        self, connection: Connection, registry: KnownJobs, key: str, *, in_job: bool = False
    ) -> None:
        self._connection = connection
        self._registry = registry
        self._key = key
        self._in_job = in_job

    def __iter__(self) -> Iterator[Any]:
        batch = lookup.read_batch(self._connection, self._key)
        if batch is None:
            batch_id = self._key.removeprefix(groups.BATCH)
            raise BatchNotFound(f"There is no batch {batch_id!r}. It may have been pruned.")
        depth, numbered, nested = len(batch.places), 0, set[str]()
        for page in self._pages(batch.ended.get(State.SUCCEEDED, 0)):
            unit = self._connection.unit_of_work()
            unit.load_cells(job.places[depth + 1].group for job in page if job.places[depth + 1 :])
            for job in self._connection.whole(page, _result_part):
                inner = job.places[depth + 1].group if job.places[depth + 1 :] else job.subject
                if inner in nested or self._continues_a_member(unit, inner):
                    continue
                # An empty workflow keeps its place, as does a failed member that was deleted.
                number = job.places[depth].step
                yield from repeat(None, number - numbered - 1)
                numbered = max(numbered, number)
                if inner is None:
                    yield self._of_job(unit, job)
                else:
                    nested.add(inner)
                    yield self.of_group(unit, inner)
        yield from repeat(None, batch.numbered - numbered)

    async def __aiter__(self) -> AsyncIterator[Any]:
        results = iter(self)
        while some := await in_thread(list[Any], islice(results, 100)):
            for result in some:
                yield result

    def _pages(self, succeeded: int) -> Iterator[list[Record]]:
        """Oldest first. A store searches from the newest, so a first pass finds the pages."""
        page, newer = self._page(None), list[tuple[range, int]]()
        while len(page) == PAGE:
            newer.append((range(page[-1].serial, page[0].serial + 1), _successes(page)))
            page = self._page(page[-1].serial)
        yield self._whole(page, succeeded - sum(count for _, count in newer))
        for serials, count in reversed(newer):
            page = [job for job in self._page(serials.stop) if job.serial in serials]
            yield self._whole(page, count)

    def _whole(self, page: list[Record], successes: int) -> list[Record]:
        if _successes(page) < successes:
            raise JobNotFound(
                f"Some results of batch {self._key.removeprefix(groups.BATCH)} were pruned or "
                "deleted with their jobs. Raise those jobs' keep."
            )
        return page[::-1]

    def _page(self, before: int | None) -> list[Record]:
        query = Query(label=self._key, before=before, limit=PAGE)
        return self._connection.read(lambda store: store.search(query))

    def _continues_a_member(self, unit: UnitOfWork, key: str | None) -> bool:
        chain = groups.look(unit, key) if key else None
        return isinstance(chain, Chain) and chain.continues is not None

    def _of_job(self, unit: UnitOfWork, job: Record | None) -> Any:
        if job is None or job.state is not State.SUCCEEDED:
            return None
        if job.continued_by is not None:
            return self.of_group(unit, job.continued_by)
        whole = next(self._connection.whole([job], _result_part), job)
        return decode_result(self._registry, whole, in_job=self._in_job)

    def of_group(self, unit: UnitOfWork, key: str) -> Any:
        group = groups.look(unit, key)
        if group is None or group.finished is None or group.standing().broken:
            return None
        if isinstance(group, Batch):
            if group.then is None:
                return list(
                    BatchResults(self._connection, self._registry, key, in_job=self._in_job)
                )
            return self._of_job(unit, unit.job(group.then))
        if group.last is not None and group.last.startswith(groups.BATCH):
            return self.of_group(unit, group.last)
        return self._of_job(unit, unit.job(group.last) if group.last else None)
