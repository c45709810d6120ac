"""Enqueues tasks with priorities, and one for tomorrow."""

from datetime import timedelta

from django.utils import timezone
from shop.tasks import add

tomorrow = timezone.now() + timedelta(days=1)
later = add.using(run_after=tomorrow, priority=100).enqueue(0)
assert add.get_result(later.id).task.run_after == tomorrow
for priority in (-5, 50, 1):
    add.using(priority=priority).enqueue(priority)
