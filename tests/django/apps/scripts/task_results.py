"""Enqueues tasks for a running worker, and checks their results."""

import asyncio
import time

import pytest
from django.db import transaction
from django.tasks.exceptions import TaskResultDoesNotExist
from shop.jobs import bill
from shop.tasks import Refused, add, count, refuse, second_time

from jobkeel.django import app
from tests.support.marks import folder


def wait(result, status):
    while result.status != status:
        assert not result.is_finished, result
        time.sleep(0.02)
        result.refresh()
    return result


with transaction.atomic():
    add.enqueue(0)
    transaction.set_rollback(True)
added = wait(add.enqueue(1, b=2), "SUCCESSFUL")
assert added.return_value == [1, 2, 3]
assert added.enqueued_at <= added.finished_at and added.started_at and added.attempts == 1
again = add.get_result(added.id)
assert (again.args, again.kwargs, again.task) == ([1], {"b": 2}, add)

counted = wait(asyncio.run(count.aenqueue()), "SUCCESSFUL")
assert asyncio.run(count.aget_result(counted.id)).return_value == [0, 1, counted.id]
assert app.get(counted.id).queue == "mail"

(error,) = wait(refuse.enqueue(), "FAILED").errors
assert error.exception_class is Refused and "Refused: no" in error.traceback

retried = second_time.enqueue()
while retried.attempts < 2:
    retried.refresh()
assert (retried.status, retried.backend) == ("RUNNING", "patient")
(folder() / "released-it").touch()
assert [e.exception_class for e in wait(retried, "SUCCESSFUL").errors] == [KeyError]

for unknown in ("nothing", "", added.id[:-1], bill.enqueue(1).id):
    with pytest.raises(TaskResultDoesNotExist):
        add.get_result(unknown)
