"""Lets a second thread work on the next items while the caller uses the last result."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

ITEMS_AHEAD = 3

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterator[Item]
) -> Generator[Result, None, None]:
    """Like map, with results and errors in the same order. Close it to end the thread.

    `items` advances in the caller's thread, where a timeout can interrupt a slow read.
    """
    executor = ThreadPoolExecutor(1, "jobkeel-csv")
    try:
        futures = _submit_each(executor, function, items)
        pending = deque(islice(futures, ITEMS_AHEAD))
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(futures, 1))
    finally:
        # A job that was told to stop does not wait for a result that nobody will use.
        executor.shutdown(wait=False, cancel_futures=True)


def _submit_each(
    executor: Executor, function: Callable[[Item], Result], items: Iterator[Item]
) -> Iterator[Future[Result]]:
    try:
        for item in items:
            yield executor.submit(function, item)
    except Exception as error:
        # The error is raised in order, since an earlier item may yet fail.
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed
