"""The parts of a process's state that a job can change, and how to read and write each."""

import _csv
import gc
import io
import locale
import logging
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jobkeel import system

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# `signal.signal` calls this module, so wrapping it also catches `from signal import signal`.
_signal: Any = sys.modules["_signal"]
NO_USABLE_LOOP = object()
Function = Callable[..., Any]
Setter = tuple[Any, str]  # a module, and the name of one of its functions


class Part(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # The functions that change it. It is read only after a job has called one of them.
    # A part with no setters is read after every job, so it is listed in `at_a_glance` too.
    setters: tuple[Setter, ...] = ()
    is_workers_own: bool = False  # not even an import or a provider may change it for good


def _attribute(owner: object, name: str) -> Part:
    return Part(partial(getattr, owner, name), partial(setattr, owner, name))


def _list(owner: object, name: str) -> Part:
    def write(items: list[Any]) -> None:
        getattr(owner, name)[:] = items

    return Part(partial(getattr, owner, name), write)


def _table(keys: list[Any], read: Function, write: Function, *setters: Setter) -> Part:
    def write_all(values: dict[Any, Any]) -> None:
        for key, value in values.items():
            if value is not None and read(key) != value:
                write(key, value)

    return Part(lambda: {key: read(key) for key in keys}, write_all, setters)


def _folder() -> str | None:
    with suppress(OSError):  # it may have been deleted
        return str(Path.cwd())
    return None


def _write_environment(variables: dict[str, str]) -> None:
    zone = os.environ.get("TZ")
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
    if zone != variables.get("TZ") and hasattr(time, "tzset"):
        time.tzset()


def _write_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # which also forgets what the job's filters decided
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _write_only(module: Any, name: str, value: int) -> Part:
    """A value that cannot be read without setting it, so its setter is made to remember it."""
    setter = getattr(module, name)

    def remember(new: int, /, **options: Any) -> Any:
        nonlocal value
        old, value = setter(new, **options), new
        return old

    setattr(module, name, remember)
    return Part(lambda: value, remember, ((module, name),))


def _stream_settings(stream: io.TextIOWrapper) -> Part:
    """A stream does not tell its `newline`, so its setter remembers all of its settings."""
    names = ("encoding", "errors", "line_buffering", "write_through")
    settings = {name: getattr(stream, name) for name in names}
    settings["newline"] = None if sys.platform == "win32" else "\n"
    setter = stream.reconfigure

    def remember(**new: Any) -> None:
        setter(**new)
        settings.update(new, **{name: getattr(stream, name) for name in names})

    vars(stream)["reconfigure"] = remember
    return Part(settings.copy, lambda old: remember(**old), ((stream, "reconfigure"),))


def _read_start_method() -> Any:
    module = sys.modules.get("multiprocessing.context")
    try:
        return module and module._default_context._actual_context
    except AttributeError:  # another thread is importing it
        return None


def _start_method() -> Part:
    """`set_start_method` works once in a process, and not at all after a pool was used."""

    def write(context: Any) -> None:
        sys.modules["multiprocessing.context"]._default_context._actual_context = context

    return Part(_read_start_method, write)


def _random_seed() -> Part:
    """A job that seeds the shared generator must not make the next job's numbers predictable."""
    return Part(object, lambda _: random.seed(), ((random, "seed"), (random, "setstate")))


def of_process() -> list[Part]:
    """In the order in which they are restored. Call it once, in the main thread."""
    workers_own = [*system.STOP_SIGNALS, system.INTERRUPT_SIGNAL]
    others = sorted(signal.valid_signals() - set(workers_own))
    os.umask(umask := os.umask(0o077))  # it can be read only by setting it
    set_or_get_locale = partial(locale.setlocale, locale.LC_ALL)
    streams = [s for s in (sys.stdin, sys.stdout, sys.stderr) if isinstance(s, io.TextIOWrapper)]
    return [
        *map(_stream_settings, streams),
        *(_attribute(sys, name) for name in ("stdout", "stderr", "stdin")),
        _attribute(sys, "excepthook"),
        _attribute(sys, "unraisablehook"),
        _attribute(threading, "excepthook"),
        Part(partial(getattr, logging.root, "level"), logging.root.setLevel),
        _list(logging.root, "handlers"),
        Part(_csv.field_size_limit, _csv.field_size_limit),
        _start_method(),
        _attribute(tempfile, "tempdir"),
        _list(sys, "path"),
        _list(sys, "argv"),
        Part(partial(getattr, warnings, "filters"), _write_filters),
        Part(sys.getrecursionlimit, sys.setrecursionlimit),
        Part(socket.getdefaulttimeout, socket.setdefaulttimeout),
        Part(gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()),
        Part(gc.get_threshold, lambda old: gc.set_threshold(*old), ((gc, "set_threshold"),)),
        Part(lambda: logging.root.manager.disable, logging.disable, ((logging, "disable"),)),
        Part(_folder, os.chdir, ((os, "chdir"), (os, "fchdir"))),
        Part(os.environ.copy, _write_environment, ((os, "putenv"), (os, "unsetenv"))),
        Part(set_or_get_locale, set_or_get_locale, ((locale, "_setlocale"),)),
        _write_only(os, "umask", umask),
        _random_seed(),
        *_of_posix_process(),
        _handlers(others),
        _handlers(workers_own)._replace(is_workers_own=True),
        _write_only(signal, "set_wakeup_fd", -1),
    ]


def _handlers(numbers: list[Any]) -> Part:
    return _table(numbers, _signal.getsignal, _signal.signal, (_signal, "signal"))


def _of_posix_process() -> list[Part]:
    if sys.platform == "win32":
        return []
    import resource

    def read_timer(which: int) -> tuple[bool, float]:
        remaining, interval = signal.getitimer(which)
        return remaining > 0, interval

    def write_timer(which: int, value: tuple[bool, float]) -> None:
        signal.setitimer(which, value[1], value[1])

    timers = [signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF]
    limits = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    limit_setters = (resource, "setrlimit"), (resource, "prlimit")
    return [
        _table(timers, read_timer, write_timer, (signal, "alarm"), (signal, "setitimer")),
        _table(limits, resource.getrlimit, resource.setrlimit, *limit_setters),
        Part(lambda: (time.timezone, time.tzname), lambda _: time.tzset(), ((time, "tzset"),)),
    ]


def of_thread() -> list[Part]:
    parts = [Part(sys.gettrace, sys.settrace), Part(sys.getprofile, sys.setprofile)]
    if sys.platform != "win32":
        read = partial(_signal.pthread_sigmask, signal.SIG_BLOCK, ())
        write = partial(_signal.pthread_sigmask, signal.SIG_SETMASK)
        parts.append(Part(read, write, ((_signal, "pthread_sigmask"),)))
        read = partial(os.getpriority, os.PRIO_PROCESS, 0)
        write = partial(os.setpriority, os.PRIO_PROCESS, 0)
        parts.append(Part(read, write, ((os, "nice"), (os, "setpriority"))))
    if sys.platform == "linux":
        setters = ((os, "sched_setaffinity"),)
        parts.append(
            Part(partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0), setters)
        )
    return parts


def at_a_glance() -> list[object]:
    """What `read` gives for each part of the process and the thread that has no setters, in order.

    This runs after every job, and takes a third as long as calling each `read`.
    """
    has_asyncio = "asyncio.events" in sys.modules
    return [
        sys.stdout,
        sys.stderr,
        sys.stdin,
        sys.excepthook,
        sys.unraisablehook,
        threading.excepthook,
        logging.root.level,
        logging.root.handlers,
        _csv.field_size_limit(),
        _read_start_method(),
        tempfile.tempdir,
        sys.path,
        sys.argv,
        warnings.filters,
        sys.getrecursionlimit(),
        socket.getdefaulttimeout(),
        gc.isenabled(),
        _read_loop_policy() if has_asyncio else None,
        sys.gettrace(),
        sys.getprofile(),
        _read_thread_loop() if has_asyncio else None,
    ]


def of_loop(loop: "AbstractEventLoop") -> list[Part]:
    """Of the loop that async jobs share."""
    handlers = getattr(loop, "_signal_handlers", {})

    def write_handlers(old: dict[int, Any]) -> None:
        handlers.clear()
        handlers.update(old)

    return [
        Part(loop.get_exception_handler, loop.set_exception_handler),
        Part(loop.get_task_factory, loop.set_task_factory),
        Part(loop.get_debug, loop.set_debug),
        Part(lambda: handlers, write_handlers),
    ]


# asyncio has no public way to ask for a policy or a thread's loop without making one, and a
# child must not import asyncio for jobs that do not use it.


def _policy() -> Any:
    return getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)


def _read_loop_policy() -> Any:
    policy = _policy()
    # The default one is made at first use, which is not a change.
    return None if policy is None or type(policy).__module__[:8] == "asyncio." else policy


def loop_policy() -> Part:
    def write(policy: Any) -> None:
        vars(sys.modules["asyncio.events"])["_event_loop_policy"] = policy

    return Part(_read_loop_policy, write)


def _loop_slot() -> dict[str, Any]:
    local = getattr(_policy(), "_local", None)
    return {} if local is None else local.__dict__


def _read_thread_loop() -> object:
    if not (own := _loop_slot()):
        return None
    loop = own.get("_loop")
    return NO_USABLE_LOOP if loop is None or loop.is_closed() else loop


def thread_loop() -> Part:
    """What `asyncio.get_event_loop()` gives. `asyncio.run()` leaves it raising an error."""

    def write(loop: Any) -> None:
        import asyncio

        if isinstance(loop, asyncio.AbstractEventLoop) and not loop.is_closed():
            asyncio.set_event_loop(loop)
            return
        # An open loop with no tasks does no harm, and a cached client may be bound to it.
        left = _read_thread_loop()
        if not isinstance(left, asyncio.AbstractEventLoop) or asyncio.all_tasks(left):
            _loop_slot().clear()

    return Part(_read_thread_loop, write)
