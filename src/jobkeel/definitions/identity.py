"""Which callables can be jobs, and whether two definitions are of the same job."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from jobkeel.definitions import wrappers
from jobkeel.definitions.naming import default_name
from jobkeel.definitions.wrappers import Function
from jobkeel.errors import ConfigurationError


def name_for(function: Function) -> str:
    """The name of a job that was given none."""
    if wrappers.is_async_to_sync(function):
        function = vars(function)["awaitable"]
    if not hasattr(function, "__name__"):
        raise ConfigurationError(
            f"{function!r} has no name of its own. Give it one: app.job(..., name='...')"
        )
    if hidden := _hidden_function(function):
        # Every function under this decorator would get the name, also in other processes.
        raise ConfigurationError(
            f"{function.__qualname__} hides the name of {hidden.__qualname__}. Put "
            "@functools.wraps on the decorator's wrapper, or give the job a name="
        )
    return default_name(function)


def _hidden_function(function: Function) -> Function | None:
    """The function inside a wrapper that takes any arguments and lacks `functools.wraps`."""
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    code = function.__code__
    is_renamed = function.__name__ != code.co_name
    if is_renamed or not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return None
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            if inspect.isfunction(found := cell.cell_contents):
                return found
    return None


def check(name: str, function: Function) -> None:
    if wrappers.is_generator(function):
        raise ConfigurationError(f"{name}: a job cannot be a generator. Return a list")
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if owner and not owner.endswith("<locals>"):
        first = next(iter(wrappers.signature_of(function).parameters.values()), None)
        if first and first.name in ("self", "cls") and first.annotation is first.empty:
            raise ConfigurationError(
                f"{name}: a worker has no {first.name!r} to call this method with. Make it a "
                "function or a @staticmethod, or pass a bound method: app.job(instance.method)"
            )


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


class Definition:
    """A callable, and the run of a module's code during which it was made a job."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._code: CodeType | None = getattr(wrappers.innermost(function), "__code__", None)
        self._run: CodeType | None = None
        self.namespace: dict[str, Any] = {}  # that module's
        for frame in _callers():
            if frame.f_code.co_name == "<module>":
                self._run, self.namespace = frame.f_code, frame.f_globals
                break

    def is_being_decorated(self) -> bool:
        """Whether one of the decorators that stand above the function's `def` is running."""
        if (code := self._code) is None:
            return False
        lines = (n for *_, n in code.co_lines() if n and n > code.co_firstlineno)
        decorators = range(code.co_firstlineno, min(lines, default=0))
        return any(
            frame.f_lineno in decorators and any(each is code for each in frame.f_code.co_consts)
            for frame in _callers()
        )

    def has_function_of(self, other: "Definition") -> bool:
        return self._function == other._function

    def repeats(self, old: "Definition") -> bool:
        """Whether the code that made `old` ran again, as in a reload or a second import."""
        if self._title() != old._title():
            return False
        is_top_level = "<" not in self._title()[1] and not any(
            inspect.ismethod(layer) or isinstance(layer, functools.partial)
            for layer in wrappers.layers(self._function)
        )
        if self._run is not old._run or self.namespace is not old.namespace:
            if file := self.namespace.get("__file__"):
                if file == old.namespace.get("__file__") or self._module() == old._module():
                    return True
            elif self._module() == old._module() and is_top_level:
                return True  # at a prompt or in a notebook, every input is a run of its own
        new, before = self._code, old._code
        if not is_top_level or new is None or before is None or new is before:
            return False
        # Its module was compiled again, and the job is made from outside that module's run.
        is_same_line = new.co_firstlineno == before.co_firstlineno
        return new.co_filename == before.co_filename and is_same_line

    def _module(self) -> object:
        return getattr(self.namespace.get("__spec__"), "name", self.namespace.get("__name__"))

    def _title(self) -> tuple[str, str]:
        function = wrappers.innermost(self._function)
        if not hasattr(function, "__qualname__"):
            function = type(function)
        return default_name(function), function.__qualname__


class GuardedName:
    """A job's `__name__`, which `functools.wraps` reads when a decorator wraps the job.

    A worker calls the function and not that wrapper, so it would silently skip the decorator.
    """

    def __set__(self, job: Any, name: str) -> None:
        vars(job)["__name__"] = name

    def __get__(self, job: Any, owner: object = None) -> Any:
        if job is None:
            return self
        is_wrapping = sys._getframe(1).f_code is functools.update_wrapper.__code__
        if is_wrapping and job.definition.is_being_decorated():
            raise ConfigurationError(
                f"{job.name}: a worker would skip the decorator above @app.job. Put it below"
            )
        return vars(job).get("__name__", job.name)
