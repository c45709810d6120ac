"""A project that has only psycopg2: its own queries work, and so do its jobs."""

from django.db import connection, transaction
from shop.jobs import backend_pid, bill, billed

with connection.cursor() as cursor:
    cursor.execute("SELECT 1 IN %s", [(1, 2)])  # which psycopg 3 cannot run
for n in (1, 2):
    with transaction.atomic():
        bill.enqueue(n)
        transaction.set_rollback(n == 1)
assert billed() == [2]
assert backend_pid.enqueue().result(timeout=60) > 0
