"""What a step or a wait needs done, so that the same code serves sync and async jobs.

An operation is a generator. It yields effects, and is sent each one's result or exception.
"""

import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextvars import Context
from typing import Any, Protocol, TypeVar

from jobkeel.engine.asyncify import in_thread, is_in_loop
from jobkeel.engine.connection import Connection
from jobkeel.errors import StoreUnavailable
from jobkeel.runtime.steps import saver

T = TypeVar("T")


class Effect(Protocol):
    def block(self) -> Any: ...

    def wait(self) -> Awaitable[Any]: ...


Operation = Generator[Effect, Any, T]


def perform(operation: Operation[T]) -> T:
    resume: Callable[[Any], Effect] = operation.send
    answer: Any = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, answer = operation.send, effect.block()
        except BaseException as error:
            resume, answer = operation.throw, error


async def aperform(operation: Operation[T]) -> T:
    resume: Callable[[Any], Effect] = operation.send
    answer: Any = None
    while True:
        try:
            effect = resume(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, answer = operation.send, await effect.wait()
        except BaseException as error:
            resume, answer = operation.throw, error


class Invoke:
    """Call a step's own code, which is async if the step is."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.block = self.wait = function


class Read:
    """A read of the store. It retries through an outage, so the job does not see the error."""

    def __init__(self, claim: saver.Claim, read: Callable[[], Any]) -> None:
        self._claim, self._read = claim, read

    def block(self) -> Any:
        while True:
            try:
                return self._read()
            except StoreUnavailable:
                if self._claim.is_over:
                    raise
            time.sleep(saver.RETRY_PAUSE)

    def wait(self) -> Awaitable[Any]:
        import asyncio

        # Start the thread in an empty context, so that it does not count as the job's. Stopping a
        # job that has a thread of its own kills the whole process.
        return Context().run(asyncio.get_running_loop().run_in_executor, None, self.block)


class Save:
    """A write to the journal, which usually goes through the saver's thread.

    A plain one adds one entry and moves no job. It calls no listener, so it may be committed in the
    job's own thread.
    """

    def __init__(
        self, connection: Connection, write: saver.Write, *, is_inline: bool, is_plain: bool
    ) -> None:
        self._connection, self._write = connection, write
        self._is_inline, self._is_plain = is_inline, is_plain

    def block(self) -> None:
        if self._is_inline:
            saver.commit(self._connection, [self._write])
            return
        shared = saver.saver_for(self._connection)
        if self._is_plain and shared.is_quiet and shared.save_here(self._write):
            return
        lock = self._write.waiter = threading.Lock()
        lock.acquire()
        shared.put(self._write)
        lock.acquire()

    async def wait(self) -> None:
        import asyncio

        if self._is_inline:
            await in_thread(self.block)
            return
        shared = saver.saver_for(self._connection)
        # The commit blocks the loop, so it is made here only if the loop has no other task.
        is_alone = self._is_plain and shared.is_quiet and len(asyncio.all_tasks()) == 1
        if is_alone and shared.save_here(self._write):
            await asyncio.sleep(0)  # new jobs may start, and this one may be cancelled
            return
        future = self._write.waiter = asyncio.get_running_loop().create_future()
        shared.put(self._write)
        await future


class Until:
    """Wait until a condition about the job's other tasks or threads holds.

    In async code, it must still hold after the loop has had `turns` more turns.
    """

    def __init__(self, condition: Callable[[], bool], turns: int = 0) -> None:
        self._condition, self._turns = condition, turns

    def block(self) -> None:
        if self._condition() or is_in_loop():  # blocking would keep those tasks from ever ending
            return
        for pause in self._pauses():
            time.sleep(pause)

    async def wait(self) -> None:
        import asyncio

        while True:
            for _ in range(self._turns):
                if not self._condition():
                    break
                await asyncio.sleep(0)
            if self._condition():
                return
            for pause in self._pauses():
                await asyncio.sleep(pause)

    def _pauses(self) -> Iterator[float]:
        pause = 0.001
        while not self._condition():
            yield pause
            pause = min(1.5 * pause, 0.05)
