"""Ends every connection in a worker's pool between two jobs."""

import time

from django.conf import settings
from django.db import connection
from shop.jobs import app, backend_pid

backend_pid.enqueue().result(timeout=60)
theirs = "FROM pg_stat_activity WHERE application_name = %s"
with connection.cursor() as cursor:
    name = [f"{settings.JOBKEEL['PREFIX']}_worker"]
    while cursor.execute(f"SELECT count(*) {theirs}", name).fetchone()[0] < 4:
        time.sleep(0.02)
    cursor.execute(f"SELECT pg_terminate_backend(pid, 5000) {theirs}", name)
handle = backend_pid.enqueue()
handle.result(timeout=60)
assert len(app.get(handle.id).attempts) == 1
