"""Entering sync and async context managers from either kind of code."""

from collections.abc import Awaitable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
)
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import Runner

T = TypeVar("T")
Manager = AbstractContextManager[T] | AbstractAsyncContextManager[T]


def enter(stack: ExitStack, manager: Manager[T], *, may_swallow: bool = True) -> T:
    """Enter a context manager in sync code. An async one gets a loop of its own."""
    if isinstance(manager, AbstractContextManager):
        value: T = manager.__enter__()
        stack.push(lambda *exception: manager.__exit__(*exception) and may_swallow)
        return value
    import asyncio

    # With a factory, the runner leaves the thread's own loop as it is.
    runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
    value = _complete(runner, manager.__aenter__())
    stack.push(lambda *exception: _complete(runner, manager.__aexit__(*exception)) and may_swallow)
    return value


def _complete(runner: "Runner", awaitable: Awaitable[T]) -> T:
    async def wait() -> T:
        return await awaitable

    return runner.run(wait())


async def aenter(stack: AsyncExitStack, manager: Manager[T], *, may_swallow: bool = True) -> T:
    if not isinstance(manager, AbstractAsyncContextManager):
        return enter(stack.enter_context(ExitStack()), manager, may_swallow=may_swallow)

    async def leave(*exception: Any) -> bool:
        return bool(await manager.__aexit__(*exception)) and may_swallow

    value: T = await manager.__aenter__()
    stack.push_async_exit(leave)
    return value
