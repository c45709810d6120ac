"""Inside a child: running sync jobs, one at a time or in threads."""

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic
from typing import Any

from jobkeel import system
from jobkeel.app import execution
from jobkeel.app.application import App
from jobkeel.app.context import Context
from jobkeel.app.execution import Stopped
from jobkeel.app.job import Job
from jobkeel.model.lanes import parameter_names
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record
from jobkeel.worker import protocol
from jobkeel.worker.protocol import Assign, Message, Order, Report, Setup, frame

UNKNOWN_JOB_DELAY = 5.0


class Runner(ABC):
    def __init__(self, app: App, setup: Setup, pipe: system.Pipe) -> None:
        self.app = app
        self.setup = setup
        self.contexts: dict[int, Context] = {}  # of the running jobs, by ticket
        self.stopped: set[int] = set()
        self.declining = False
        self._pipe = pipe
        self._writing = threading.Lock()
        self._pid = os.getpid()

    @abstractmethod
    def serve(self) -> None:
        """Run jobs until told to exit."""

    @abstractmethod
    def accept(self, assign: Assign | None) -> None:
        """Queue jobs or, with None, the order to exit."""

    @abstractmethod
    def interrupt(self, ticket: int) -> None: ...

    def obey(self, orders: Iterator[Order]) -> None:
        for order in orders:
            if isinstance(order, Assign):
                self.accept(order)
            elif isinstance(order, protocol.Stop):
                self.stopped.add(order.ticket)
                if context := self.contexts.get(order.ticket):
                    context.stopping = True
                    self.interrupt(order.ticket)
            elif isinstance(order, protocol.WindDown):
                self.declining = Context.stopping = True
            else:
                self.accept(None)

    def send(self, message: Message) -> None:
        if os.getpid() != self._pid:
            if isinstance(message, Report):
                os._exit(_exit_code(message.outcome))  # a job forked, and its copy came back
            return
        data = frame(message)
        with self._writing:
            try:
                written = self._pipe.write(data)
                while written < len(data):
                    written += self._pipe.write(data[written:])
            except OSError:
                os._exit(1)  # a job closed the pipe, or the supervisor is gone

    def admit(self, ticket: int, assign: Assign, record: Record) -> Job[..., Any] | None:
        """The job to run now. If there is none, the supervisor has been told why."""
        job = self.app.registry.get(record.name)
        if self.declining or ticket in self.stopped or monotonic() > assign.start_by:
            self.send(Report(ticket, Outcome(Ending.RETURNED)))
        elif job is None or not job.accepts(parameter_names(record.parameters)):
            # The code on disk changed after the supervisor started.
            self.send(Report(ticket, Outcome(Ending.RETURNED, delay=UNKNOWN_JOB_DELAY)))
        else:
            return job
        return None

    def begin(self, ticket: int, assign: Assign, record: Record) -> Context:
        context = Context(self.app, record, assign.connection, self._report_progress, ticket)
        self.contexts[ticket] = context
        execution.enter_context(context)
        if self.app.listeners.by_kind:
            self.app.listeners.emit_started(context)
        return context

    def _report_progress(self, context: Context) -> None:
        if context.latest_progress is not None:
            self.send(protocol.Progress(context.ticket, context.latest_progress))

    def report(
        self, ticket: int, assign: Assign, began: float, outcome: Outcome, *, clean: bool = False
    ) -> None:
        outcome.started = began + assign.clock_offset
        outcome.finished = monotonic() + assign.clock_offset
        self.contexts.pop(ticket, None)
        stopped = ticket in self.stopped
        if stopped and not clean:
            self.declining = True
        if self.setup.max_memory and system.memory_in_use() > self.setup.max_memory:
            self.declining = True
            self.send(protocol.Retiring())
        self.send(Report(ticket, outcome, stopped, clean))


def _exit_code(outcome: Outcome) -> int:
    """What a program that ended in this way would exit with."""
    if outcome.error is None:
        return 0
    code = (outcome.error.message or "0") if outcome.error.type == "SystemExit" else ""
    return int(code) & 0xFF if code.isdecimal() else 1


def failure(error: BaseException, record: Record) -> Outcome:
    return Outcome(Ending.FAILED, error=execution.describe(error, secret=record.encrypted))


class SyncRunner(Runner):
    def __init__(self, app: App, setup: Setup, pipe: system.Pipe) -> None:
        super().__init__(app, setup, pipe)
        self.threads: dict[int, int] = {}  # of the jobs whose own code is running, by ticket

    def run(self, ticket: int, assign: Assign, record: Record) -> None:
        job = self.admit(ticket, assign, record)
        if job is None:
            return
        began = monotonic()
        try:
            try:
                self.threads[ticket] = threading.get_ident()
                context = self.begin(ticket, assign, record)
                if ticket in self.stopped:
                    raise Stopped
                outcome = _run_async(job, context) if job.is_async else execution.run(job, context)
            finally:
                del self.threads[ticket]
        except BaseException as error:
            outcome = failure(error, record)
        self.report(ticket, assign, began, outcome)


def _run_async(job: Job[..., Any], context: Context) -> Outcome:
    """An async job that must run alone gets a loop of its own."""
    import asyncio

    return asyncio.run(execution.arun(job, context))


class SoloRunner(SyncRunner):
    """Runs jobs in the main thread, where a signal can interrupt even a blocking call."""

    def __init__(self, app: App, setup: Setup, pipe: system.Pipe) -> None:
        super().__init__(app, setup, pipe)
        self._assigned: SimpleQueue[Assign | None] = SimpleQueue()

    def serve(self) -> None:
        signal.signal(system.INTERRUPT_SIGNAL, self._raise_if_stopped)
        self.send(protocol.Ready())
        while assign := self._assigned.get():
            for ticket, record in enumerate(assign.records, assign.first_ticket):
                # A context of its own, so that no job sees another's context variables.
                copy_context().run(self.run, ticket, assign, record)

    def accept(self, assign: Assign | None) -> None:
        self._assigned.put(assign)

    def interrupt(self, ticket: int) -> None:
        system.interrupt_main_thread()

    def _raise_if_stopped(self, *_: object) -> None:
        if self.stopped & self.threads.keys():
            raise Stopped


class ThreadRunner(SyncRunner):
    def __init__(self, app: App, setup: Setup, pipe: system.Pipe) -> None:
        super().__init__(app, setup, pipe)
        self._assigned: SimpleQueue[tuple[int, Assign, Record] | None] = SimpleQueue()

    def serve(self) -> None:
        threads = [threading.Thread(target=self._work) for _ in range(self.setup.slots)]
        for thread in threads:
            thread.start()
        self.send(protocol.Ready())
        for thread in threads:
            thread.join()

    def _work(self) -> None:
        while task := self._assigned.get():
            with suppress(Stopped):  # it came just too late; this child is about to be killed
                self.send(protocol.Started(task[0]))
                copy_context().run(self.run, *task)
        self._assigned.put(None)

    def accept(self, assign: Assign | None) -> None:
        if assign is None:
            self._assigned.put(None)
            return
        for ticket, record in enumerate(assign.records, assign.first_ticket):
            self._assigned.put((ticket, assign, record))

    def interrupt(self, ticket: int) -> None:
        import ctypes

        if thread := self.threads.get(ticket):
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(Stopped))
