"""Enqueues in a transaction that rolls back, and in one that commits."""

from django.db import transaction
from shop.jobs import bill, billed

for n in (1, 2):
    with transaction.atomic():
        bill.enqueue(n)
        assert billed() == []
        transaction.set_rollback(n == 1)
