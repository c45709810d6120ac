"""What `app.job(...)` and `app.bulk(...)` return, for type checkers."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from jobkeel.definitions.bulk import BulkJob
from jobkeel.definitions.job import AsyncJob, Job

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H")


class JobDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncJob[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> Job[P, R]: ...


class BulkDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[[list[H]], Awaitable[None]], /) -> BulkJob[H, None]: ...

    @overload
    def __call__(
        self, function: Callable[[list[H]], Awaitable[Sequence[R | Exception]]], /
    ) -> BulkJob[H, R]: ...

    @overload
    def __call__(
        self, function: Callable[[list[H]], Sequence[R | Exception]], /
    ) -> BulkJob[H, R]: ...

    @overload
    def __call__(self, function: Callable[[list[H]], None], /) -> BulkJob[H, None]: ...
