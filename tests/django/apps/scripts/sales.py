"""Sells in transactions of every kind, and is killed right after the last commit."""

import os
import signal
from contextlib import suppress

from django.db import transaction
from shop.jobs import bill, billed, read
from shop.models import Sale

from jobkeel.django import app


def sell(n):
    Sale.objects.create(pk=n)
    return bill.enqueue(n)


sell(1)
assert billed() == [1]
with suppress(KeyError), transaction.atomic():
    sell(2)
    raise KeyError
with transaction.atomic():
    sell(3)
    with suppress(KeyError), transaction.atomic():
        sell(4)
        raise KeyError
    with transaction.atomic():
        sell(5)
    for _ in range(2):
        read.enqueue(Sale.objects.get(pk=1))
    Sale.objects.create(pk=6)
    transaction.on_commit(lambda: bill.enqueue(6))
    assert billed() == [1]
assert billed() == [1, 3, 5, 6]
assert len(app.jobs(name=read.name, state="ready")) == 1

transaction.set_autocommit(False)
sell(7)
transaction.rollback()
transaction.set_autocommit(True)

with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    sell(8)
