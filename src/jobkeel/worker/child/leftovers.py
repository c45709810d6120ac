"""Inside a child: undoing what a job changed in its process, so that the next job starts clean.

What an import or a process-scoped provider changes is kept: neither runs a second time.
"""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from operator import call
from time import monotonic
from typing import Any

from jobkeel import system
from jobkeel.runtime.context import running
from jobkeel.worker.child import process_parts
from jobkeel.worker.child.process_parts import Part, Setter

Glance = Callable[[], list[object]]  # reads all parts that have no setters, in order


def _copy(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict) else value


def _as_clean(value: Any) -> Any:
    return None if value is process_parts.NO_USABLE_LOOP else _copy(value)


def _merge(clean: Any, before: Any, after: Any) -> Any:
    """Add an import's change, from `before` to `after`, to `clean`, but not the job's own."""
    if isinstance(after, dict):
        kept = {key: value for key, value in clean.items() if key in after or key not in before}
        return kept | {key: value for key, value in after.items() if before.get(key) != value}
    if isinstance(after, list):
        added = [item for item in after if item not in before]
        hidden = [item for item in clean if item not in before and item not in added]
        return [item for item in after if item in clean or item in added] + hidden
    if before is not clean and hasattr(after, "write"):
        return clean  # the new stream probably wraps one that belongs to the job
    return _as_clean(after)


class Guard:
    """Restores each of its parts once every job that may have changed that part has ended."""

    def __init__(self, parts: list[Part], glance: Glance | None = None) -> None:
        self._parts = parts
        self._polled = [part for part in parts if not part.setters]
        reads = [part.read for part in self._polled]
        self._glance = glance or (lambda: [*map(call, reads)])
        self._clean = {part: _as_clean(part.read()) for part in parts}
        self._seen = [self._clean[part] for part in self._polled]
        self._changed_by: dict[Part, set[int]] = {}  # the jobs that may have changed a part
        self._lock = threading.RLock()
        self._restorer = 0  # the thread that is restoring, whose calls of setters do not count
        self._calls: set[tuple[Setter, int | None]] = set()  # each with its job's number
        self.running: set[int] = set()

    def record_call(self, setter: Setter) -> None:
        """It takes no lock, as a signal handler or a forked process may call a setter."""
        if self._restorer != threading.get_ident():
            context = running.get()
            self._calls.add((setter, context.number_in_child if context else None))

    def check(self, ended: int | None = None) -> None:
        # Most jobs change nothing, and this test spares them the lock and the other parts.
        if self._calls or self._changed_by or self._glance() != self._seen:
            with self._lock:
                self._find_changes()
                self.running.discard(ended)
                self._restore()
        else:
            self.running.discard(ended)

    def _find_changes(self) -> None:
        while self._calls:
            setter, number = self._calls.pop()
            for part in self._parts:
                if setter in part.setters:
                    callers = self.running if number is None else {number}
                    self._changed_by.setdefault(part, set()).update(callers)
        for index, part in enumerate(self._polled):
            if (value := part.read()) != self._seen[index]:
                self._seen[index] = _copy(value)
                self._changed_by.setdefault(part, set()).update(self.running)

    def _restore(self) -> None:
        self._restorer = threading.get_ident()
        try:
            for part in self._parts:
                if part in self._changed_by and self._changed_by[part].isdisjoint(self.running):
                    del self._changed_by[part]
                    if part.read() != self._clean[part]:
                        part.write(self._clean[part])
                    if not part.setters:
                        self._seen[self._polled.index(part)] = _copy(self._clean[part])
        finally:
            self._restorer = 0

    @contextmanager
    def keeping(self) -> Iterator[None]:
        before = [_copy(part.read()) for part in self._parts]
        try:
            yield
        finally:
            for part, old in zip(self._parts, before, strict=True):
                if (new := part.read()) != old and not part.is_workers_own:
                    self._clean[part] = _merge(self._clean[part], old, new)


class _ThisThread(threading.local):
    guard: Guard | None = None  # under --threads, for what each thread has to itself
    is_importing = False


class Leftovers:
    """Wraps the setters. Make it before the App is imported: `from os import chdir` must get ours.

    An audit hook would see fewer setters, and slow down every job that calls `id` or `open`.
    """

    def __init__(self) -> None:
        self._of_process = [*process_parts.of_process(), process_parts.loop_policy()]
        self._of_thread = [*process_parts.of_thread(), process_parts.thread_loop()]
        self._guard: Guard | None = None
        self._thread = _ThisThread()
        self.stop_handler_set = 0.0  # when a handler for a stop signal was last set
        for part in (*self._of_process, *self._of_thread):
            for module, name in part.setters:
                if hasattr(module, name):
                    self._watch(module, name)

    def guard_process(self, *more: Part, with_thread: bool) -> Guard:
        """Take the present state as the clean one."""
        parts = [*more, *self._of_process, *(self._of_thread if with_thread else ())]
        self._guard = Guard(parts, process_parts.at_a_glance if with_thread and not more else None)
        self._watch_imports()
        return self._guard

    def guard_thread(self) -> Guard:
        self._thread.guard = Guard(self._of_thread)
        return self._thread.guard

    def _guards(self) -> list[Guard]:
        return [guard for guard in (self._guard, self._thread.guard) if guard]

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """What changes in this block becomes part of the clean state."""
        with ExitStack() as stack:
            for guard in self._guards():
                stack.enter_context(guard.keeping())
            yield

    def _watch(self, module: Any, name: str) -> None:
        original = getattr(module, name)

        @wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            for guard in self._guards():
                guard.record_call((module, name))
            if name == "signal" and args[0] in system.STOP_SIGNALS:
                self.stop_handler_set = monotonic()
            return original(*args, **kwargs)

        # Pickle finds a function by these, as when it is a process pool's initializer.
        watched.__module__, watched.__qualname__ = getattr(module, "__name__", "io"), name
        setattr(module, name, watched)

    def _watch_imports(self) -> None:
        machinery = vars(importlib)["_bootstrap"]
        load: Callable[[Any], Any] = machinery._load_unlocked
        thread = self._thread

        def load_and_keep(spec: Any) -> Any:
            if thread.is_importing:
                return load(spec)
            thread.is_importing = True
            try:
                with self.keeping():
                    return load(spec)
            finally:
                thread.is_importing = False

        # Tracebacks and warnings leave out the frames that have the import system's file name.
        code = load_and_keep.__code__
        load_and_keep.__code__ = code.replace(co_filename=load.__code__.co_filename)
        machinery._load_unlocked = load_and_keep
