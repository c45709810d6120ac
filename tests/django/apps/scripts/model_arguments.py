"""Passes models to a running worker, and ends its database connection."""

import pytest
from django.db import connection, transaction
from shop.jobs import backend_pid, notes, read
from shop.models import Line, Sale

from jobkeel import InvalidArguments, JobFailed

with pytest.raises(InvalidArguments, match="'sale' is a Sale that is not saved"):
    read.enqueue(Sale(pk=1))
with transaction.atomic():
    sales = [Sale.objects.create(note=note) for note in "abc"]
    fresh, lost = read.enqueue(sales[0]), read.enqueue(sales[2])
    listed = notes.enqueue(sales[1::-1], Line.objects.create(number=7))
    skipped = notes.enqueue(Sale.objects.all())
    Sale.objects.filter(note="a").update(note="new")
    sales[2].delete()
assert fresh.result(60) == "new"
assert fresh.info().args == {"sale": 1}
assert listed.result(60) == ["b", "new", "7"]
for handle, ending in ((lost, "failed"), (skipped, "skipped")):
    with pytest.raises(JobFailed, match=f"{ending}: .*Sale 3 does not exist"):
        handle.result(60)

first = backend_pid.enqueue().result(60)
connection.cursor().execute("SELECT pg_terminate_backend(%s, 10000)", [first])
second = backend_pid.enqueue()
assert second.result(60) != first
assert len(second.info().attempts) == 1
