"""Enqueues, in a transaction, a job that never ends."""

from django.db import transaction
from shop.jobs import wait

with transaction.atomic():
    wait.enqueue()
