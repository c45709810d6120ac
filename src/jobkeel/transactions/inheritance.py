"""Knowing the transactions that a task or a thread was started inside.

A task copies its parent's context. A thread copies nothing, and Python does not record who started
it, so `follow_threads` wraps the two calls that hand work to a thread.
"""

import threading
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar, copy_context
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from jobkeel.errors import ConfigurationError

# The SQLAlchemy transactions that this context, or one that it was copied from, has used.
used: ContextVar[tuple[Any, ...]] = ContextVar("jobkeel_used", default=())
# Those that a request began in a framework's pool, where each call has a context of its own.
in_request: ContextVar[list[Any] | None] = ContextVar("jobkeel_in_request", default=None)

_SHARED_THREADS = ("anyio.", "concurrent.futures.", "jobkeel.")
_sources: list[Callable[[], Iterable[object]]] = []
_inherited: WeakKeyDictionary[threading.Thread, tuple[object, ...]] = WeakKeyDictionary()


def refusal(cure: str) -> ConfigurationError:
    return ConfigurationError(
        "This task or thread was started inside a transaction that has not committed, so its job "
        f"would outlast a rollback. {cure}, or pass tx=False to store the job in any case"
    )


def of_thread() -> tuple[object, ...]:
    """The transactions that were open where this thread's work was handed to it."""
    return _inherited.get(threading.current_thread(), ())


def follow_threads(source: Callable[[], Iterable[object]]) -> None:
    """From now on, work that is handed to a thread inherits what `source` gives at that moment."""
    if source not in _sources:
        _sources.append(source)
    _wrap_threads()


def _here() -> tuple[object, ...]:
    return tuple(each for source in _sources for each in source())


def _serves_many(thread: threading.Thread) -> bool:
    """A pool's thread goes on to do others' work, whoever happened to start it."""
    homes = type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", "")
    return any(str(home).startswith(_SHARED_THREADS) for home in homes)


def _asks_for_new_context(work: object) -> bool:
    """`Context().run` is how a program says that work has nothing to do with its caller."""
    context = getattr(work, "__self__", None)
    return isinstance(context, Context) and not context and bool(copy_context())


def _run_inside(transactions: tuple[object, ...], work: Any, /, *args: Any, **kwargs: Any) -> Any:
    thread, token = threading.current_thread(), used.set(())
    _inherited[thread] = transactions
    try:
        return work(*args, **kwargs)
    finally:
        _inherited.pop(thread, None)
        used.reset(token)


@cache
def _wrap_threads() -> None:
    from concurrent.futures import ThreadPoolExecutor

    plain_start, plain_submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(plain_start)
    def start(thread: threading.Thread, /, *args: Any, **kwargs: Any) -> None:
        if not _serves_many(thread) and (transactions := _here()):
            _inherited[thread] = transactions
        plain_start(thread, *args, **kwargs)

    @wraps(plain_submit)  # type: ignore[arg-type]
    def submit(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass may send its work to another interpreter, where a transaction cannot go.
        is_apart = type(pool).__name__ == "InterpreterPoolExecutor" or _asks_for_new_context(work)
        if not is_apart and (transactions := _here()):
            return plain_submit(pool, _run_inside, transactions, work, *args, **kwargs)
        return plain_submit(pool, work, *args, **kwargs)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]
