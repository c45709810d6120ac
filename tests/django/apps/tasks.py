"""The shop's tasks, for `django.tasks`."""

from django.tasks import task
from django.tasks.signals import task_enqueued, task_finished, task_started
from shop.models import Sale

from tests.support.marks import hold, mark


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


for name, task_signal in {
    "enqueued": task_enqueued,
    "started": task_started,
    "ended": task_finished,
}.items():

    def note(sender, task_result, name=name, **_):
        Sale.objects.exists()
        mark("signal", name=name, task=task_result.task.name, status=task_result.status)

    task_signal.connect(note, weak=False)
