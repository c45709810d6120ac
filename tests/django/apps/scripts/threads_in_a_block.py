"""Enqueues from threads that start inside an `atomic()` block."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import transaction
from shop.jobs import bill, billed


def later(ended, n):
    ended.wait()
    bill.enqueue(n)


with ThreadPoolExecutor(1) as pool:
    for n in (1, 2):
        with transaction.atomic():
            assert "started inside" in str(pool.submit(bill.enqueue, 0).exception())
            thread = threading.Thread(target=later, args=(ended := threading.Event(), n))
            thread.start()
            transaction.set_rollback(n == 2)
        ended.set()
        thread.join()
    pool.submit(bill.enqueue, 3).result()
assert billed() == [1, 3]
