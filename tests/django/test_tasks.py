"""The backend for `django.tasks`."""

import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 12), reason="django.tasks needs Django 6, which needs Python 3.12"
)
TASKS = """
from django.tasks import task
from django.tasks.signals import task_enqueued, task_finished, task_started
from shop.jobs import Sale, current, hold, mark

class Refused(Exception):
    pass

@task
def add(a, b=0):
    mark("add", a=a)
    return (a, b, a + b)

@task(takes_context=True, queue_name="mail")
async def count(context):
    return [await Sale.objects.acount(), context.attempt, context.task_result.id]

@task
def refuse():
    raise Refused("no")

@task(backend="patient", takes_context=True)
def second_time(context):
    if context.attempt == 1:
        raise KeyError("again")
    mark("start")
    hold("it")

for name, signal in dict(enqueued=task_enqueued, started=task_started, ended=task_finished).items():
    def note(sender, task_result, name=name, **_):
        Sale.objects.exists()
        mark("signal", name=name, task=task_result.task.name, status=task_result.status)
    signal.connect(note, weak=False)
"""


@pytest.fixture
def tasks(shop):
    backend = {"BACKEND": "jobkeel.django.Backend", "QUEUES": ["default", "mail"]}
    backends = {"default": backend, "patient": {**backend, "OPTIONS": {"tries": 2, "backoff": 0}}}
    shop.add("settings.py", f"TASKS = {backends}\n")
    shop.add("shop/tasks.py", TASKS)
    return shop


@pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
def test_results_errors_context_and_signals(tasks):
    tasks.script("")
    tasks.worker()
    tasks.script(
        """
        import pytest
        from django.tasks.exceptions import TaskResultDoesNotExist
        from shop.tasks import *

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
        (HERE / "released-it").touch()
        assert [e.exception_class for e in wait(retried, "SUCCESSFUL").errors] == [KeyError]

        for unknown in ("nothing", "", added.id[:-1], bill.enqueue(1).id):
            with pytest.raises(TaskResultDoesNotExist):
                add.get_result(unknown)
        """
    )
    assert [mark["a"] for mark in tasks.marks("add")] == [1]
    for task, ending in (("count", "SUCCESSFUL"), ("refuse", "FAILED")):
        seen = {(m["name"], m["status"]) for m in tasks.marks("signal") if m["task"] == task}
        assert seen == {("enqueued", "READY"), ("started", "RUNNING"), ("ended", ending)}


def test_priority_and_run_after(tasks):
    tasks.script(
        """
        from datetime import timedelta
        from django.utils import timezone
        from shop.tasks import add

        tomorrow = timezone.now() + timedelta(days=1)
        later = add.using(run_after=tomorrow, priority=100).enqueue(0)
        assert add.get_result(later.id).task.run_after == tomorrow
        for priority in (-5, 50, 1):
            add.using(priority=priority).enqueue(priority)
        """
    )
    assert tasks.worker("--stop-when-empty").wait(60) == 0
    assert [mark["a"] for mark in tasks.marks("add")] == [50, 1, -5]
