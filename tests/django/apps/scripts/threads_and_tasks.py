"""Enqueues from threads and tasks whose transactions overlap."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from asgiref.sync import async_to_sync
from django.db import transaction
from shop.jobs import bill, billed

together = threading.Barrier(6)


def request(n):
    with transaction.atomic() if n % 3 else nullcontext():
        together.wait()
        (bill.enqueue if n % 6 < 3 else async_to_sync(bill.aenqueue))(n)
        together.wait()
        if n % 3 == 2:
            transaction.set_rollback(True)


with ThreadPoolExecutor(6) as pool:
    list(pool.map(request, range(6)))
assert billed() == [0, 1, 3, 4], billed()


async def requests():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(6))
    tasks = [asyncio.to_thread(request, n) for n in range(6, 12)]
    await asyncio.gather(*tasks, bill.aenqueue(20))


asyncio.run(requests())
assert billed() == [0, 1, 3, 4, 6, 7, 9, 10, 20], billed()
