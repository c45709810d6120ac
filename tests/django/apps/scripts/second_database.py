"""Enqueues in a transaction of a second database, and exits at its commit."""

import os

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from shop.jobs import bill, read
from shop.models import Sale

from jobkeel import ConfigurationError, InvalidArguments

call_command("migrate", database="other", run_syncdb=True, verbosity=0)
with transaction.atomic(using="other"):
    with pytest.raises(InvalidArguments, match="from the database 'other'"):
        read.enqueue(Sale.objects.using("other").create())
    transaction.on_commit(lambda: os._exit(0), using="other")
    bill.enqueue(1)
    with transaction.atomic():
        with pytest.raises(ConfigurationError, match="tx="):
            bill.enqueue(2)
        bill.bind(3).enqueue(tx=connection)
        transaction.set_rollback(True)
