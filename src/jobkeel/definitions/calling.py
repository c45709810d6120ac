"""Calling a job's function with stored arguments, as its caller would have called it.

Arguments are stored by name, but a decorator can tell `f(7)` from `f(user=7)`. So the record of
a decorated job lists the last parameter that was passed by position twice in its `parameters`.
"""

import inspect
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from inspect import Parameter
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from jobkeel.definitions import wrappers
from jobkeel.engine.asyncify import complete_in_thread, is_in_loop
from jobkeel.errors import InvalidResult
from jobkeel.model.signature import Arguments


class PassedByPosition(dict[str, Any]):
    """A decorated job's arguments, of which those up to `last` were passed by position."""

    last: str


@lru_cache(maxsize=4096)
def _repeated(parameters: str) -> str | None:
    names = parameters.split(",")
    return next((name for name in names if names.count(name) > 1), None)


class Caller:
    def __init__(self, function: wrappers.Function, parameters: Mapping[str, Parameter]) -> None:
        self._function = function
        self._parameters = parameters
        self._positional = [n for n, p in parameters.items() if p.kind in wrappers.POSITIONAL]
        wrapper = next((f for f in wrappers.layers(function) if hasattr(f, "__wrapped__")), None)
        self.is_decorated = wrapper is not None
        flags = wrapper.__code__.co_flags if wrapper and hasattr(wrapper, "__code__") else 0
        takes = flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        self._takes_only_args = takes == inspect.CO_VARARGS
        self._takes_only_kwargs = takes == inspect.CO_VARKEYWORDS
        named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self._is_plain = not wrapper and all(p.kind in named for p in parameters.values())

    def with_positions(self, arguments: Arguments, count: int) -> Arguments:
        """Note that the first `count` arguments were passed by position."""
        if self._takes_only_kwargs or not (names := self._positional[:count]):
            return arguments
        noted = PassedByPosition(arguments)
        noted.last = names[-1]
        return noted

    def call(self, arguments: Arguments, injected: Arguments, stored_parameters: str) -> Any:
        if self._is_plain:
            return self._function(**arguments | injected if injected else arguments)
        return self._call_as_passed(arguments, injected, stored_parameters)

    def _call_as_passed(self, arguments: Arguments, injected: Arguments, stored: str) -> Any:
        count = self._count_by_position(arguments, _repeated(stored))
        args = [arguments.get(n, self._parameters[n].default) for n in self._positional[:count]]
        kwargs = {}
        for name, value in arguments.items():
            kind = self._parameters[name].kind
            if kind is Parameter.VAR_POSITIONAL:
                args += value
            elif kind is Parameter.VAR_KEYWORD:
                kwargs.update(value)
            elif name not in self._positional[:count]:
                kwargs[name] = value
        return self._function(*args, **kwargs, **injected)

    def _count_by_position(self, arguments: Arguments, last: str | None) -> int:
        count = 0
        for index, (name, parameter) in enumerate(self._parameters.items()):
            if name not in arguments:
                continue
            if parameter.kind is Parameter.VAR_POSITIONAL and arguments[name]:
                return index
            if parameter.kind is Parameter.POSITIONAL_ONLY or (
                parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
                and (name == last or self._takes_only_args)
            ):
                count = index + 1
        return count


def finish(value: Any) -> Any:
    """The result of a sync function's call, once any coroutine that it returned has run."""
    if hasattr(type(value), "__await__"):
        return complete_in_thread(lambda: afinish(value)) if is_in_loop() else _run(value)
    return value


async def afinish(value: Any) -> Any:
    while hasattr(type(value), "__await__"):
        value = await value
    return value


def refuse_generator(job: str, value: object) -> None:
    if isinstance(value, (GeneratorType, AsyncGeneratorType)):
        raise InvalidResult(f"{job}: the result is a generator, which never ran. Return a list")


def _run(awaitable: Awaitable[Any]) -> Any:
    import asyncio

    # With a factory, the runner leaves the thread's own loop as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(afinish(awaitable))
