"""A step: a function whose result a job saves, so that no later run calls it again."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from jobkeel.definitions import wrappers
from jobkeel.definitions.job import Owner
from jobkeel.definitions.limits import KeyMaker, KeySource
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")


class Step(Generic[P, R]):
    """Outside a job, and inside another step, it is a plain function."""

    def __init__(
        self, app: Owner, function: Callable[P, R], name: str | None, key: KeySource | None
    ) -> None:
        if not callable(function):
            raise ConfigurationError(
                f"@app.step goes on a function, and its options have names; got {function!r}"
            )
        own_name = getattr(wrappers.innermost(function), "__name__", "")
        if name is None and not own_name.isidentifier():
            raise ConfigurationError(f"The step {function!r} needs a name=")
        self.name = checks.name(own_name if name is None else name, "A step's name")
        if wrappers.is_generator(function):
            raise ConfigurationError(f"{self.name}: a step cannot be a generator. Return a list")
        functools.update_wrapper(self, function, updated=())
        self.app, self.function = app, function
        self.is_async = wrappers.is_async(function)
        described = wrappers.stand_in(function)
        # Whether its values are secret depends on the job that calls it.
        self.signatures = {
            secret: Signature(self.name, described, secret=secret, orms=app.orms)
            for secret in (False, True)
        }
        self.signature = app.registry.steps[self.name] = self.signatures[False]
        self.key = None if key is None else KeyMaker(key, self.name, self.signature, secret=True)

    def __repr__(self) -> str:
        return f"<Step {self.name}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.app.runner.call_step(self, args, kwargs)
        return result


AnyStep = Step[..., Any]
