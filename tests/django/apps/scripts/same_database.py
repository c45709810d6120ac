"""Checks that a job is stored in Django's own transaction."""

from django.db import transaction
from shop.jobs import bill, billed

with transaction.atomic():
    assert bill.enqueue(1).duplicate is False  # through an outbox it would be None
assert billed() == [1]
