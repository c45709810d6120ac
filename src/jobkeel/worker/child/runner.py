"""Inside a child: running sync jobs, one at a time or in threads."""

import _thread
import decimal
import os
import signal
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic
from typing import Any

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.definitions.job import Job
from jobkeel.errors import JobkeelError
from jobkeel.model.changes import CHUNK_BYTES
from jobkeel.model.encryption import seal_text
from jobkeel.model.lanes import parameter_names
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record
from jobkeel.runtime import execution
from jobkeel.runtime.context import Context, running
from jobkeel.runtime.failures import Stopped, describe
from jobkeel.worker import monkey_patching, protocol
from jobkeel.worker.child.leftovers import Guard, Leftovers
from jobkeel.worker.protocol import Assign, Message, Order, Report, Setup, frame

UNKNOWN_JOB_DELAY = 5.0
TOO_SHORT = 0.0005  # a quicker job cannot have run a subprocess or gevent, so two checks are saved
DEEPEST_TRACEBACK = 40  # frames
_FAILED = Ending.FAILED  # before Python 3.12, looking up a member is slow


class Runner(ABC):
    guard: Guard  # set by `serve`

    def __init__(self, app: App, setup: Setup, pipe: system.Pipe, leftovers: Leftovers) -> None:
        self.app = app
        self.leftovers = leftovers
        self.setup = setup
        self.contexts: dict[int, Context] = {}  # of the running jobs, by number
        self.threads: dict[int, int] = {}  # of the sync jobs whose own code is running, by number
        self.stopped: set[int] = set()
        # Of a solo child's results since it was last idle. The jobs behind large ones go back, or
        # their results would pile up in the supervisor.
        self.result_bytes = 0
        self.declining = False  # it starts no more jobs
        self._pipe = pipe
        self._writing = threading.Lock()
        self._pid = os.getpid()
        self._subprocess_usage = system.usage_of_ended_children()
        self._subprocess_ended = 0.0  # when a subprocess was last seen to have ended
        # If importing the App made a decimal context, each job needs a copy, as it is mutable.
        values = copy_context().values()
        self._decimal = next((each for each in values if isinstance(each, decimal.Context)), None)
        for signum in system.STOP_SIGNALS:  # replacing any handlers that the App has set
            signal.signal(signum, self._on_stop_signal)
        app.dependencies.loading = self._loading

    def _on_stop_signal(self, *_: object) -> None:
        # In a thread, as the code that this handler interrupts may be in the middle of `send`.
        with suppress(RuntimeError):  # the process is exiting
            _thread.start_new_thread(self.send, (protocol.Signalled(),))

    @contextmanager
    def _loading(self, blocks: bool) -> Iterator[None]:
        numbers = list(self.waiting_for_load(blocks))
        for number in numbers:
            self.send(protocol.Loading(number, True, monotonic()))
        try:
            with self.leftovers.keeping():
                yield
        finally:
            for number in numbers:
                self.send(protocol.Loading(number, False, monotonic()))

    def waiting_for_load(self, blocks: bool) -> Iterable[int]:
        context = running.get()
        return [context.number_in_child] if context else []

    def clean_up(self, guard: Guard, ended: int | None) -> None:
        try:
            guard.check(ended)
        except BaseException:  # a change cannot be undone, so the next job needs a new process
            self.retire()

    def retire(self) -> None:
        self.declining = True
        self.send(protocol.Retiring())

    @abstractmethod
    def serve(self) -> None:
        """Run jobs until told to exit."""

    @abstractmethod
    def accept(self, assign: Assign | None) -> None:
        """Queue jobs or, with None, the order to exit."""

    @abstractmethod
    def interrupt(self, number: int) -> None: ...

    def follow_orders(self, orders: Iterator[Order]) -> None:
        for order in orders:
            if isinstance(order, Assign):
                self.accept(order)
            elif isinstance(order, protocol.Stop):
                self.stopped.add(order.number)
                if context := self.contexts.get(order.number):
                    context.stopping = True
                    self.interrupt(order.number)
            elif isinstance(order, protocol.WindDown):
                self.declining = Context.stopping = True
            else:
                self.accept(None)

    def send(self, message: Message) -> None:
        if os.getpid() != self._pid:
            if isinstance(message, Report):
                os._exit(_exit_code(message.outcome))  # a job forked, and the fork returned
            return
        data = frame(message)
        with self._writing:
            try:
                written = self._pipe.write(data)
                while written < len(data):
                    written += self._pipe.write(data[written:])
            except OSError:
                os._exit(1)  # a job closed the pipe, or the supervisor is gone

    def admit(self, number: int, assign: Assign, record: Record) -> Job[..., Any] | None:
        """The job to run now. If there is none, the supervisor has been told why."""
        job = self.app.registry.get(record.name)
        is_late = monotonic() > assign.start_by or self.result_bytes > CHUNK_BYTES
        if self.declining or number in self.stopped or is_late:
            self.send(Report(number, Outcome(Ending.RETURNED)))
        elif job is None or not job.accepts(parameter_names(record.parameters)):
            # The code on disk changed after the supervisor started.
            self.send(Report(number, Outcome(Ending.RETURNED, delay=UNKNOWN_JOB_DELAY)))
        else:
            return job
        return None

    def begin(self, number: int, assign: Assign, record: Record) -> Context:
        context = Context(self.app, record, assign.connection, self._report_progress, number)
        self.contexts[number] = context
        if assign.others:
            context.others = assign.others.get(number, ())
        execution.enter_context(context)
        if self._decimal is not None:
            decimal.setcontext(self._decimal.copy())
        if self.app.listeners.by_kind:
            for each in (record, *context.others):
                self.app.listeners.emit_started(each, context.connection)
        return context

    def _report_progress(self, context: Context) -> None:
        if context.latest_progress is not None:
            self.send(protocol.Progress(context.number_in_child, context.latest_progress))

    def report(
        self, number: int, assign: Assign, began: float, outcome: Outcome, *, clean: bool = False
    ) -> None:
        now = monotonic()
        outcome.started = began + assign.clock_offset
        outcome.finished = now + assign.clock_offset
        doubtful = outcome.ending is _FAILED and self._may_be_a_shutdown(began)
        if now - began > TOO_SHORT:
            self._look_for_ended_subprocesses()
            if monkey_patching.patcher():
                self.retire()
        self.clean_up(self.guard, number)
        self.contexts.pop(number, None)
        stopped = number in self.stopped
        if stopped and not clean:
            self.declining = True
        if self.setup.max_memory and system.memory_in_use() > self.setup.max_memory:
            self.retire()
        self.send(Report(number, outcome, stopped, clean, doubtful))

    def _look_for_ended_subprocesses(self) -> None:
        if (usage := system.usage_of_ended_children()) != self._subprocess_usage:
            self._subprocess_usage, self._subprocess_ended = usage, monotonic()

    def _may_be_a_shutdown(self, began: float) -> bool:
        """Whether a stop signal could have failed the job, through its handler or a subprocess."""
        is_replaced = any(signal.getsignal(n) != self._on_stop_signal for n in system.STOP_SIGNALS)
        if is_replaced or self.leftovers.stop_handler_set >= began:
            self.send(protocol.Signalled())  # the job's own handler would have hidden a signal
            return True
        has_subprocesses = system.has_children()  # read first: a thread may be reaping them
        self._look_for_ended_subprocesses()
        return has_subprocesses or self._subprocess_ended >= began


def _exit_code(outcome: Outcome) -> int:
    """What a program that ended in this way would exit with."""
    if outcome.error is None:
        return 0
    code = (outcome.error.message or "0") if outcome.error.type == "SystemExit" else ""
    return int(code) & 0xFF if code.isdecimal() else 1


def failure(error: BaseException, record: Record) -> Outcome:
    return Outcome(Ending.FAILED, error=describe(error, secret=record.encrypted))


class SyncRunner(Runner):
    def run(self, number: int, assign: Assign, record: Record) -> None:
        job = self.admit(number, assign, record)
        if job is None:
            return
        began = monotonic()
        self.guard.running.add(number)
        try:
            try:
                self.threads[number] = threading.get_ident()
                context = self.begin(number, assign, record)
                if number in self.stopped:
                    raise Stopped
                outcome = _run_async(job, context) if job.is_async else execution.run(job, context)
            finally:
                del self.threads[number]
        except BaseException as error:
            outcome = failure(error, record)
        self.report(number, assign, began, outcome)
        if self.setup.slots == 1:
            self.result_bytes += len(outcome.result)

    def send_traceback(self, number: int) -> None:
        frame = sys._current_frames().get(self.threads.get(number, 0))
        if frame is not None and (context := self.contexts.get(number)):
            lines = traceback.format_stack(frame, DEEPEST_TRACEBACK)
            text = "".join(["Traceback (most recent call last):\n", *lines])
            text = text.encode(errors="backslashreplace").decode()
            with suppress(JobkeelError):  # there is no key to encrypt it with
                text = seal_text(text) if context.record.encrypted else text
                self.send(protocol.Traceback(number, text))


def _run_async(job: Job[..., Any], context: Context) -> Outcome:
    """An async job that is suspected of crashes runs in a solo child, on its own loop."""
    import asyncio

    return asyncio.run(execution.arun(job, context))


class SoloRunner(SyncRunner):
    """Runs jobs in the main thread, where a signal can interrupt even a blocking call."""

    _assigned: SimpleQueue[Assign | None] = SimpleQueue()  # a process has one runner

    def serve(self) -> None:
        signal.signal(system.INTERRUPT_SIGNAL, self._raise_if_stopped)
        self.guard = self.leftovers.guard_process(with_thread=True)
        self.send(protocol.Ready())
        while assign := self._assigned.get():
            for number, record in enumerate(assign.records, assign.first_number):
                # A context of its own, so that no job sees another's context variables.
                copy_context().run(self.run, number, assign, record)
            if self._assigned.empty():
                self.result_bytes = 0

    def accept(self, assign: Assign | None) -> None:
        self._assigned.put(assign)

    def interrupt(self, number: int) -> None:
        self.send_traceback(number)
        system.interrupt_main_thread()

    def _raise_if_stopped(self, *_: object) -> None:
        if self.stopped & self.threads.keys():
            raise Stopped


class ThreadRunner(SyncRunner):
    _assigned: SimpleQueue[tuple[int, Assign, Record] | None] = SimpleQueue()

    def serve(self) -> None:
        self.guard = self.leftovers.guard_process(with_thread=False)
        threads = [threading.Thread(target=self._work) for _ in range(self.setup.slots)]
        for thread in threads:
            thread.start()
        self.send(protocol.Ready())
        for thread in threads:
            thread.join()

    def _work(self) -> None:
        own = self.leftovers.guard_thread()
        while task := self._assigned.get():
            with suppress(Stopped):  # it came after the job's end. This child will be killed
                self.send(protocol.Started(task[0]))
                self.clean_up(self.guard, None)  # so an earlier change is not put down to it
                copy_context().run(self.run, *task)
                self.clean_up(own, None)
        self._assigned.put(None)

    def accept(self, assign: Assign | None) -> None:
        if assign is None:
            self._assigned.put(None)
            return
        for number, record in enumerate(assign.records, assign.first_number):
            self._assigned.put((number, assign, record))

    def interrupt(self, number: int) -> None:
        import ctypes

        self.send_traceback(number)
        if thread := self.threads.get(number):
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(Stopped))
