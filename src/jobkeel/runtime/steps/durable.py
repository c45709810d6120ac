"""The methods of `current()` that save, wait and run children."""

import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar, overload

from jobkeel.definitions.call import Call
from jobkeel.definitions.step import AnyStep
from jobkeel.errors import ConfigurationError
from jobkeel.handles.handles import Handle
from jobkeel.model.checks import Duration
from jobkeel.runtime.failures import NotInJob
from jobkeel.runtime.steps import calls, waits
from jobkeel.runtime.steps import children as child_jobs
from jobkeel.runtime.steps.effects import Operation, aperform, perform
from jobkeel.runtime.steps.run import Run, RunningJob, inside_step

T = TypeVar("T")
Timeout = Duration | datetime | None
_beginning = threading.Lock()


class Durable(RunningJob):
    """A wait may end the present run. The job then runs again, and the same call returns."""

    durable: Run | None = None  # from its first step or wait

    def sleep(self, duration: Duration | datetime) -> None:
        """Wait for this long, or until then, holding no slot."""
        perform(waits.sleep(self._waiting("sleep"), duration))

    async def asleep(self, duration: Duration | datetime) -> None:
        await aperform(waits.sleep(self._waiting("sleep"), duration))

    @overload
    def receive(self, name: str, type: type[T], timeout: Timeout = None) -> T: ...

    @overload
    def receive(self, name: str, type: object = Any, timeout: Timeout = None) -> Any: ...

    def receive(self, name: str, type: object = Any, timeout: Timeout = None) -> Any:
        """The next signal of this name. Raises `SignalTimeout`."""
        return perform(waits.receive(self._waiting("receive"), name, type, timeout))

    @overload
    async def areceive(self, name: str, type: type[T], timeout: Timeout = None) -> T: ...

    @overload
    async def areceive(self, name: str, type: object = Any, timeout: Timeout = None) -> Any: ...

    async def areceive(self, name: str, type: object = Any, timeout: Timeout = None) -> Any:
        return await aperform(waits.receive(self._waiting("receive"), name, type, timeout))

    def start(self, call: Call[T]) -> Handle[T]:
        """Start a child job, for a later `gather`."""
        return perform(child_jobs.start(self._waiting("start"), call))

    async def astart(self, call: Call[T]) -> Handle[T]:
        return await aperform(child_jobs.start(self._waiting("start"), call))

    def gather(self, children: Iterable[Call[T] | Handle[T]]) -> list[T]:
        """The children's results, in order. Raises `JobFailed` as soon as one has none."""
        return perform(child_jobs.gather(self._waiting("gather"), children))

    async def agather(self, children: Iterable[Call[T] | Handle[T]]) -> list[T]:
        return await aperform(child_jobs.gather(self._waiting("gather"), children))

    def run(self, child: Call[T] | Handle[T]) -> T:
        """Run one child job, and return its result."""
        return self.gather([child])[0]

    async def arun(self, child: Call[T] | Handle[T]) -> T:
        return (await self.agather([child]))[0]

    def save(self, value: object) -> None:
        """Replace the job's checkpoint."""
        if self.record.id:
            perform(self._saving(value))

    async def asave(self, value: object) -> None:
        if self.record.id:
            await aperform(self._saving(value))

    @overload
    def saved(self, type: type[T]) -> T | None: ...

    @overload
    def saved(self, type: object = Any) -> Any: ...

    def saved(self, type: object = Any) -> Any:
        """The checkpoint, or None before the first `save`."""
        return perform(waits.saved(self._durable_run(), type)) if self.record.id else None

    @overload
    async def asaved(self, type: type[T]) -> T | None: ...

    @overload
    async def asaved(self, type: object = Any) -> Any: ...

    async def asaved(self, type: object = Any) -> Any:
        return await aperform(waits.saved(self._durable_run(), type)) if self.record.id else None

    def _saving(self, value: object) -> Operation[None]:
        save = waits.save if inside_step.get() else waits.save_and_go_on
        return save(self._durable_run(), value)

    def _waiting(self, what: str) -> Run:
        if not self.record.id:
            raise NotInJob(
                f"{what}() needs a stored job, but {self.record.name} was called as a function. "
                "Enqueue it. In a test, use app.fake()"
            )
        run = self._durable_run()
        if inside_step.get():
            run.fail(
                ConfigurationError(
                    f"{what}() cannot be called inside a step or a bulk job, which run whole or "
                    "not at all. Call it in the job's own code, between two steps"
                )
            )
        return run

    def call_step(
        self, step: AnyStep, args: Any, kwargs: dict[str, Any], invoke: Callable[[], Any]
    ) -> Any:
        """For an async step, this returns a coroutine."""
        if not self.record.id or inside_step.get():
            return invoke()
        operation = calls.call(self._durable_run(), step, args, kwargs, invoke)
        return aperform(operation) if step.is_async else perform(operation)

    def _durable_run(self) -> Run:
        if self.durable is None:
            with _beginning:
                self.durable = self.durable or Run(self)
        return self.durable
