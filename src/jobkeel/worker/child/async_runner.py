"""Inside a child: running async jobs on one shared loop."""

import asyncio
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context, ContextVar
from time import monotonic
from typing import Any

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.model.records import Record
from jobkeel.runtime import execution
from jobkeel.runtime.context import running
from jobkeel.runtime.failures import Stopped
from jobkeel.worker import protocol
from jobkeel.worker.child.leftovers import Leftovers
from jobkeel.worker.child.process_parts import of_loop
from jobkeel.worker.child.runner import Runner, failure
from jobkeel.worker.protocol import Assign, Setup

_STARTS_SOMETHING = frozenset(
    {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"}
    | {"_thread.start_new_thread", "_thread.start_joinable_thread"}
)
_CANCEL_WITHIN = 0.5  # seconds that cancelled tasks have to end
_HEARTBEAT, _BLOCKED_AFTER = 0.1, 0.5  # seconds. A loop whose heartbeat is late is blocked


class StartedByJob:
    """What one job has started. Cancelling ends tasks; only a kill ends threads and processes."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Future[Any]] = set()
        self.outlives_cancel = False


_started: ContextVar[StartedByJob | None] = ContextVar("jobkeel_started", default=None)


def _audit(event: str, _: tuple[Any, ...]) -> None:
    if event in _STARTS_SOMETHING and (started := _started.get()):
        started.outlives_cancel = True


def _track_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    task = asyncio.Task(coroutine, loop=loop, **options)
    if started := _started.get():
        started.tasks.add(task)
        task.add_done_callback(started.tasks.discard)
    return task


def _track_threads(loop: asyncio.AbstractEventLoop) -> None:
    run_in_executor = loop.run_in_executor

    def tracked(executor: Any, function: Callable[..., Any], *args: Any) -> Any:
        if function is socket.getaddrinfo:  # it ends by itself, and changes nothing
            return Context().run(run_in_executor, executor, function, *args)
        if started := _started.get():
            started.outlives_cancel = True
        return run_in_executor(executor, function, *args)

    loop.run_in_executor = tracked  # type: ignore[method-assign, assignment]


class AsyncRunner(Runner):
    def __init__(self, app: App, setup: Setup, pipe: system.Pipe, leftovers: Leftovers) -> None:
        super().__init__(app, setup, pipe, leftovers)
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._inside: dict[int, StartedByJob] = {}  # the jobs whose own code is running
        self._last_turn: float | None = None  # when the loop last turned, while it has jobs
        self._blocker: tuple[int | None, float] = (None, 0.0)  # a job's number, and when seen
        self._exiting = False

    def serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.set_task_factory(_track_task)
        _track_threads(self._loop)
        sys.addaudithook(_audit)
        signal.signal(system.INTERRUPT_SIGNAL, self._raise_if_blocking)
        self.guard = self.leftovers.guard_process(*of_loop(self._loop), with_thread=True)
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
        for number, record in enumerate(assign.records, assign.first_number):
            self._tasks[number] = self._loop.create_task(self._run(number, assign, record))
        if self._last_turn is None:
            self._heartbeat()

    def _heartbeat(self) -> None:
        self._last_turn = monotonic() if self._tasks else None
        if self._tasks:
            self._loop.call_later(_HEARTBEAT, self._heartbeat)

    async def _run(self, number: int, assign: Assign, record: Record) -> None:
        self.send(protocol.Started(number))
        if job := self.admit(number, assign, record):
            if self.guard.running:
                self.clean_up(self.guard, None)  # so an earlier change is not put down to it
            self.guard.running.add(number)
            began, started = monotonic(), StartedByJob()
            try:
                try:
                    context = self.begin(number, assign, record)
                    _started.set(started)
                    self._inside[number] = started
                    if number in self.stopped:
                        raise Stopped
                    outcome = await execution.arun(job, context)
                finally:
                    self._inside.pop(number, None)
            except BaseException as error:
                outcome = failure(error, record)
            clean = number in self.stopped and await _end(started)
            self.report(number, assign, began, outcome, clean=clean)
        del self._tasks[number]

    def waiting_for_load(self, blocks: bool) -> Iterable[int]:
        is_on_loop = threading.current_thread() is threading.main_thread()
        return self._inside if blocks and is_on_loop else super().waiting_for_load(blocks)

    def interrupt(self, number: int) -> None:
        self._look_for_blocker()
        blocker, seen = self._blocker
        if blocker not in (None, number) and monotonic() - seen < _BLOCKED_AFTER:
            self.send(protocol.HeldUp(number))
        self._loop.call_soon_threadsafe(self._cancel, number)
        system.interrupt_main_thread()

    def _look_for_blocker(self) -> None:
        now, task = monotonic(), asyncio.current_task(self._loop)
        if task is not None and now - (self._last_turn or now) > _BLOCKED_AFTER:
            for number, started in self._inside.copy().items():
                if task is self._tasks.get(number) or task in started.tasks:
                    self._blocker = (number, now)

    def _cancel(self, number: int) -> None:
        if number in self._inside:
            self._tasks[number].cancel()

    def _raise_if_blocking(self, *_: object) -> None:
        """A job that blocks the loop cannot be cancelled, so it gets an exception where it is."""
        context, stopped = running.get(), self.stopped & self._inside.keys()
        if context and context.number_in_child in stopped and asyncio.current_task(self._loop):
            raise Stopped


async def _end(started: StartedByJob) -> bool:
    """Cancel a stopped job's tasks. Return whether nothing of it is left."""
    for task in started.tasks:
        task.cancel()
    pending = started.tasks and (await asyncio.wait(started.tasks, timeout=_CANCEL_WITHIN))[1]
    return not pending and not started.outlives_cancel
