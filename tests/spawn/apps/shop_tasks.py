"""The job of the App in shop_core.py, which a test copies to shop/core.py."""

from shop.core import queue


@queue.job
def one() -> int:
    return 1
