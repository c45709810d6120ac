"""Lets sync code use an async connection: it runs in a thread, its statements in the task."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from jobkeel.engine.transaction import Reply, Run, Transaction

T = TypeVar("T")
_turns: WeakValueDictionary[tuple[int, int], asyncio.Lock] = WeakValueDictionary()


async def serve(transaction: Transaction, work: Callable[[Run], T]) -> T:
    """Tasks that share a connection take turns, or one's savepoint could undo another's job."""
    key = id(transaction.connection), id(asyncio.get_running_loop())
    async with _turns.setdefault(key, asyncio.Lock()):
        return await _serve(transaction, work)


async def _serve(transaction: Transaction, work: Callable[[Run], T]) -> T:
    """Even when it is cancelled, it returns only once the thread has let go of the connection."""
    requests: asyncio.Queue[tuple[str, Sequence[object], Future[Reply]] | None] = asyncio.Queue()
    soon = asyncio.get_running_loop().call_soon_threadsafe
    outcome: Future[T] = Future()

    def run(sql: str, parameters: Sequence[object]) -> Reply:
        reply: Future[Reply] = Future()
        soon(requests.put_nowait, (sql, parameters, reply))
        return reply.result()

    def perform() -> None:
        try:
            outcome.set_result(work(run))
        except BaseException as error:
            outcome.set_exception(error)
        soon(requests.put_nowait, None)

    # Not the loop's pool: enqueues that wait for a key could fill it, and starve the key's holder.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(perform,), daemon=True).start()
    cancelled: Any = None
    is_told = False
    while True:
        try:
            request = await requests.get()
        except asyncio.CancelledError as error:
            cancelled = error
            continue
        if request is None:
            break
        sql, parameters, reply = request
        try:
            if cancelled and not is_told:
                raise cancelled
            reply.set_result(await transaction.arun(sql, parameters))
        except asyncio.CancelledError as error:
            cancelled, is_told = error, True  # what the thread sends next undoes its savepoint
            reply.set_exception(error)
        except BaseException as error:
            reply.set_exception(error)
    if cancelled:
        raise cancelled
    return outcome.result()
