"""Knowing the transactions that a task or a thread was started inside.

A task copies its parent's context. A thread copies nothing, and Python does not record who started
it, so `follow_threads` wraps the calls that hand work to a thread.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from jobkeel.errors import ConfigurationError

# The SQLAlchemy transactions that this context, or one that it was copied from, has used.
used: ContextVar[tuple[Any, ...]] = ContextVar("jobkeel_used", default=())
# The sessions that were made in this context. Another task or thread may begin their transactions.
made: ContextVar[tuple[Any, ...]] = ContextVar("jobkeel_made", default=())
# Both of those, from a request's calls in a framework's pool, where each has a context of its own.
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


def has_finished(thread: threading.Thread, inherited: object) -> bool:
    """Whether the thread is done with the work that inherited this object."""
    is_pooled = _serves_many(thread) and inherited not in _inherited.get(thread, ())
    return is_pooled or not thread.is_alive()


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
    thread, tokens = threading.current_thread(), (used.set(()), made.set(()))
    _inherited[thread] = transactions
    try:
        return work(*args, **kwargs)
    finally:
        _inherited.pop(thread, None)
        for token in tokens:
            token.var.reset(token)


@cache
def follow_anyio() -> None:
    """Let a task see what its calls in anyio's pool began, such as FastAPI's `def` dependencies."""
    with suppress(ImportError):
        from anyio import to_thread

        plain_run = to_thread.run_sync

        @wraps(plain_run)
        async def run_sync(*args: Any, **kwargs: Any) -> Any:
            # A new list, as tasks that have nothing to do with this call may share the old one.
            in_request.set([each for each in in_request.get() or () if each.is_open])
            return await plain_run(*args, **kwargs)

        to_thread.run_sync = run_sync  # type: ignore[assignment]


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
