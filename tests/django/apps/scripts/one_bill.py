"""Enqueues one job."""

from shop.jobs import bill

bill.enqueue(1)
