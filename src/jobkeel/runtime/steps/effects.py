"""What a step or a wait needs done, so that one text serves sync and async jobs.

An operation is a generator. It yields effects, and is sent each one's result or exception.
"""

import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import Any, Protocol, TypeVar

from jobkeel.engine.asyncify import in_thread, is_in_loop
from jobkeel.engine.connection import Connection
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
    def __init__(self, read: Callable[[], Any]) -> None:
        self.block = read

    def wait(self) -> Awaitable[Any]:
        return in_thread(self.block)


class Save:
    def __init__(self, connection: Connection, write: saver.Write, *, is_inline: bool) -> None:
        self._connection, self._write, self._is_inline = connection, write, is_inline

    def block(self) -> None:
        if self._is_inline:
            saver.commit(self._connection, [self._write])
            return
        lock = self._write.waiter = threading.Lock()
        lock.acquire()
        saver.saver_for(self._connection).put(self._write)
        lock.acquire()

    async def wait(self) -> None:
        import asyncio

        if self._is_inline:
            await in_thread(self.block)
            return
        future = self._write.waiter = asyncio.get_running_loop().create_future()
        saver.saver_for(self._connection).put(self._write)
        await future


class Until:
    """Wait for the job's other tasks or threads."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def block(self) -> None:
        if self._condition() or is_in_loop():  # blocking would keep those tasks from ever ending
            return
        for pause in self._pauses():
            time.sleep(pause)

    async def wait(self) -> None:
        import asyncio

        await asyncio.sleep(0)  # tasks that were started together get their first turn
        for pause in self._pauses():
            await asyncio.sleep(pause)

    def _pauses(self) -> Iterator[float]:
        pause = 0.001
        while not self._condition():
            yield pause
            pause = min(1.5 * pause, 0.05)
