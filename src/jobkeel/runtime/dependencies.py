"""`Depends`: values that are made where a job runs, and never stored."""

import atexit
import inspect
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import Context
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from jobkeel.errors import ConfigurationError
from jobkeel.model.signature import Dependency
from jobkeel.runtime.context_managers import Manager, aenter, enter

if TYPE_CHECKING:
    import asyncio

Provider = Callable[..., Any]


def Depends(provider: Provider, *, scope: Literal["job", "process"] = "job") -> Any:
    """The default of a keyword-only parameter that `provider` fills in when the job runs."""
    if not callable(provider):
        raise ConfigurationError(f"Depends takes a function or a class, got {provider!r}")
    if scope not in ("job", "process"):
        raise ConfigurationError(f"scope must be 'job' or 'process', got {scope!r}")
    for name, need in _needs(provider).items():
        if scope == "process" and need.scope == "job":
            raise ConfigurationError(
                f"{provider!r} lasts as long as its process, so its {name!r} needs that scope too"
            )
    return Dependency(provider, scope)


@lru_cache(maxsize=1024)
def _needs(provider: Provider) -> dict[str, Dependency]:
    try:
        parameters = inspect.signature(provider).parameters.values()
    except ValueError:  # a built-in, such as dict
        return {}
    return {p.name: p.default for p in parameters if isinstance(p.default, Dependency)}


def _manager(provider: Provider, arguments: dict[str, Any]) -> Manager[Any]:
    made = provider(**arguments)
    if inspect.isgenerator(made):
        return contextmanager(lambda: made)()
    if inspect.isasyncgen(made):
        return asynccontextmanager(lambda: made)()
    if not inspect.iscoroutine(made):
        return nullcontext(made)

    async def awaited() -> Any:
        yield await made

    return asynccontextmanager(awaited)()


class Dependencies:
    """An App's overrides, and the values that last as long as this process."""

    def __init__(self) -> None:
        self.overrides: dict[Provider, Provider] = {}
        # Entered while a job waits for a process-scoped value to be made. A worker replaces it.
        # Its argument tells whether the wait blocks the thread.
        self.loading: Callable[[bool], AbstractContextManager[object]] = nullcontext
        self._waiters: Counter[object] = Counter()  # for each task that makes such a value
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._lasting: dict[object, Any] = {}
        self._stack = ExitStack()
        # What is made on a loop works only on that loop.
        self._loops: dict[asyncio.AbstractEventLoop, tuple[dict[object, Any], AsyncExitStack]] = {}

    @contextmanager
    def override(self, provider: Provider, replacement: Provider) -> Iterator[None]:
        before = self.overrides.get(provider)
        self.overrides[provider] = replacement
        try:
            yield
        finally:
            self.overrides.pop(provider, None)
            if before is not None:
                self.overrides[provider] = before

    def _identity(self, provider: Provider) -> object:
        """A value that was made from an overridden one must not outlast the override."""
        provider = self.overrides.get(provider, provider)
        return provider, *(self._identity(need.provider) for need in _needs(provider).values())

    def resolve(
        self, needs: Mapping[str, Dependency], stack: ExitStack, made: dict[object, Any]
    ) -> dict[str, Any]:
        if self._pid != os.getpid():
            self._start_afresh()
        values = {}
        for name, need in needs.items():
            if need.scope == "job":
                values[name] = self._make(need.provider, stack, made)
                continue
            with suppress(KeyError):
                values[name] = self._lasting[self._identity(need.provider)]
                continue
            with self.loading(True), self._lock:
                if not self._lasting:
                    atexit.unregister(self.close)
                    atexit.register(self.close)
                values[name] = self._make(need.provider, self._stack, self._lasting)
        return values

    def _make(self, provider: Provider, stack: ExitStack, made: dict[object, Any]) -> Any:
        key, provider = self._identity(provider), self.overrides.get(provider, provider)
        if key not in made:
            arguments = self.resolve(_needs(provider), stack, made)
            made[key] = enter(stack, _manager(provider, arguments), may_swallow=False)
        return made[key]

    async def aresolve(
        self, needs: Mapping[str, Dependency], stack: AsyncExitStack, made: dict[object, Any]
    ) -> dict[str, Any]:
        values = {}
        for name, need in needs.items():
            key = self._identity(need.provider)
            if need.scope == "process":
                values[name] = await self._lasting_on_loop(key, need.provider)
                continue
            if key not in made:
                made[key] = await self._amake(need.provider, stack, made)
            values[name] = made[key]
        return values

    async def _amake(
        self, provider: Provider, stack: AsyncExitStack, made: dict[object, Any]
    ) -> Any:
        provider = self.overrides.get(provider, provider)
        arguments = await self.aresolve(_needs(provider), stack, made)
        return await aenter(stack, _manager(provider, arguments), may_swallow=False)

    async def _lasting_on_loop(self, key: object, provider: Provider) -> Any:
        import asyncio

        if self._pid != os.getpid():
            self._start_afresh()
        if not self._is_async(provider):
            return self.resolve({"": Dependency(provider, "process")}, self._stack, {})[""]
        with self._lock:
            self._loops = {loop: own for loop, own in self._loops.items() if not loop.is_closed()}
            loop = asyncio.get_running_loop()
            tasks, stack = self._loops.setdefault(loop, ({}, AsyncExitStack()))
        task = tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            # In an empty context, so that it is no part of the job that happened to ask first.
            making = self._amake(provider, stack, {})
            task = tasks[key] = asyncio.create_task(making, context=Context())
        if task.done():
            return task.result()
        self._waiters[task] += 1
        try:
            with self.loading(False):
                return await asyncio.shield(task)
        finally:
            self._waiters[task] -= 1
            if not self._waiters[task]:
                del self._waiters[task]
                # Its last waiter has left. Cancel it, as no timeout covers it, and if it hangs,
                # every later job would wait for it.
                if task.cancel():
                    del tasks[key]

    def _is_async(self, provider: Provider) -> bool:
        provider = self.overrides.get(provider, provider)
        is_own = inspect.iscoroutinefunction(provider) or inspect.isasyncgenfunction(provider)
        return is_own or any(self._is_async(need.provider) for need in _needs(provider).values())

    async def close_loop(self, loop: "asyncio.AbstractEventLoop") -> None:
        """Finish the async generators that last as long as this loop."""
        with self._lock:
            own = self._loops.pop(loop, None)
        if own is not None:
            await own[1].aclose()

    def close(self) -> None:
        """Finish the sync generators that last as long as the process."""
        if self._pid == os.getpid():
            with self._lock:
                self._lasting.clear()
                self._stack.close()
