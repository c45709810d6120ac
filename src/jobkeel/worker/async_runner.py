"""Inside a child: running async jobs on one shared loop."""

import asyncio
import contextvars
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.model.records import Record
from jobkeel.runtime import execution
from jobkeel.runtime.context import running
from jobkeel.runtime.execution import Stopped
from jobkeel.worker import protocol, state
from jobkeel.worker.leftovers import Leftovers
from jobkeel.worker.protocol import Assign, Setup
from jobkeel.worker.runner import Runner, failure

_STARTS_SOMETHING = frozenset(
    {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"}
    | {"_thread.start_new_thread", "_thread.start_joinable_thread"}
)
_TASKS_GET = 0.5  # seconds to end, once they are cancelled
_BEAT, _BLOCKED_AFTER = 0.1, 0.5


class Offspring:
    """What one job has started. Cancelling ends tasks; only a kill ends threads and processes."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Future[Any]] = set()
        self.outlives_cancel = False


_offspring: contextvars.ContextVar[Offspring | None] = contextvars.ContextVar(
    "jobkeel_offspring", default=None
)


def _audit(event: str, _: tuple[Any, ...]) -> None:
    if event in _STARTS_SOMETHING and (offspring := _offspring.get()):
        offspring.outlives_cancel = True


def _track_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    task = asyncio.Task(coroutine, loop=loop, **options)
    if offspring := _offspring.get():
        offspring.tasks.add(task)
        task.add_done_callback(offspring.tasks.discard)
    return task


def _track_threads(loop: asyncio.AbstractEventLoop) -> None:
    run_in_executor = loop.run_in_executor

    def tracked(executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        if function is socket.getaddrinfo:  # it ends by itself, and changes nothing
            return contextvars.Context().run(run_in_executor, executor, function, *args)
        if offspring := _offspring.get():
            offspring.outlives_cancel = True
        return run_in_executor(executor, function, *args)

    loop.run_in_executor = tracked  # type: ignore[method-assign, assignment]


class AsyncRunner(Runner):
    def __init__(self, app: App, setup: Setup, pipe: system.Pipe, leftovers: Leftovers) -> None:
        super().__init__(app, setup, pipe, leftovers)
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._inside: dict[int, Offspring] = {}  # the jobs whose own code is running
        self._beaten: float | None = None  # when the loop last turned, while it has jobs
        self._blocker: tuple[int | None, float] = (None, 0.0)  # a ticket, and when it was seen
        self._exiting = False

    def serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.set_task_factory(_track_task)
        _track_threads(self._loop)
        sys.addaudithook(_audit)
        signal.signal(system.INTERRUPT_SIGNAL, self._raise_if_blocking)
        self.guard = self.leftovers.guard_process(*state.of_loop(self._loop), with_thread=True)
        self.send(protocol.Ready())
        while not self._exiting:
            # A job's task or callback can end the loop's run with these, or with loop.stop().
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.run_until_complete(self.app.dependencies.close_loop(self._loop))

    def accept(self, assign: Assign | None) -> None:
        self._loop.call_soon_threadsafe(self._start, assign)

    def _start(self, assign: Assign | None) -> None:
        if assign is None:
            self._exiting = True
            self._loop.stop()
            return
        for ticket, record in enumerate(assign.records, assign.first_ticket):
            self._tasks[ticket] = self._loop.create_task(self._run(ticket, assign, record))
        if self._beaten is None:
            self._beat()

    def _beat(self) -> None:
        self._beaten = monotonic() if self._tasks else None
        if self._tasks:
            self._loop.call_later(_BEAT, self._beat)

    async def _run(self, ticket: int, assign: Assign, record: Record) -> None:
        self.send(protocol.Started(ticket))
        if job := self.admit(ticket, assign, record):
            if self.guard.running:
                self.clean_up(self.guard, None)  # so that it is no suspect for an earlier change
            self.guard.running.add(ticket)
            began, offspring = monotonic(), Offspring()
            try:
                try:
                    context = self.begin(ticket, assign, record)
                    _offspring.set(offspring)
                    self._inside[ticket] = offspring
                    if ticket in self.stopped:
                        raise Stopped
                    outcome = await execution.arun(job, context)
                finally:
                    self._inside.pop(ticket, None)
            except BaseException as error:
                outcome = failure(error, record)
            clean = ticket in self.stopped and await _end(offspring)
            self.report(ticket, assign, began, outcome, clean=clean)
        del self._tasks[ticket]

    def waiting_for_load(self, blocks: bool) -> Iterable[int]:
        is_on_loop = threading.current_thread() is threading.main_thread()
        return self._inside if blocks and is_on_loop else super().waiting_for_load(blocks)

    def interrupt(self, ticket: int) -> None:
        self._look_for_blocker()
        blocker, seen = self._blocker
        if blocker not in (None, ticket) and monotonic() - seen < _BLOCKED_AFTER:
            self.send(protocol.HeldUp(ticket))
        self._loop.call_soon_threadsafe(self._cancel, ticket)
        system.interrupt_main_thread()

    def _look_for_blocker(self) -> None:
        now, task = monotonic(), asyncio.current_task(self._loop)
        if task is not None and now - (self._beaten or now) > _BLOCKED_AFTER:
            for ticket, offspring in self._inside.copy().items():
                if task is self._tasks.get(ticket) or task in offspring.tasks:
                    self._blocker = (ticket, now)

    def _cancel(self, ticket: int) -> None:
        if ticket in self._inside:
            self._tasks[ticket].cancel()

    def _raise_if_blocking(self, *_: object) -> None:
        """A job that blocks the loop cannot be cancelled, so it gets an exception where it is."""
        context = running.get()
        is_stopped = context is not None and context.ticket in self.stopped & self._inside.keys()
        if is_stopped and asyncio.current_task(self._loop) is not None:
            raise Stopped


async def _end(offspring: Offspring) -> bool:
    """Cancel a stopped job's tasks. Return whether nothing of it is left."""
    for task in offspring.tasks:
        task.cancel()
    pending: set[asyncio.Future[Any]] = set()
    if offspring.tasks:
        _, pending = await asyncio.wait(offspring.tasks, timeout=_TASKS_GET)
    return not pending and not offspring.outlives_cancel
