"""Calling sync code from async code, and the other way round."""

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


async def in_thread(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    import asyncio  # already loaded by whoever awaits this, and slow to load for the others

    return await asyncio.to_thread(function, *args, **kwargs)


def asyncify(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, R]]:
    async def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await in_thread(method, self, *args, **kwargs)

    run.__name__ = f"a{method.__name__}"
    run.__doc__ = f"Like `{method.__name__}`, without blocking the event loop."
    return run


def complete_in_thread(function: Callable[[], Awaitable[R]]) -> R:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> R:
        return await function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, lambda: asyncio.run(wait())).result()


def is_in_loop() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None
