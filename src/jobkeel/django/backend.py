"""A backend for `django.tasks`. Each task is a job under its module path."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from inspect import iscoroutinefunction
from traceback import format_exception
from typing import Any

import django
from asgiref.sync import sync_to_async
from django.utils import timezone

from jobkeel.django.application import app
from jobkeel.errors import ConfigurationError, JobNotFound, Release
from jobkeel.handles.info import JobInfo
from jobkeel.handles.showing import ErrorInfo
from jobkeel.model.records import State
from jobkeel.runtime.context import current

if django.VERSION < (6, 0):
    raise ConfigurationError("jobkeel.django.Backend is for django.tasks, which needs Django 6")

from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils.json import normalize_json

_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys((State.FAILED, State.CANCELLED, State.SKIPPED), TaskResultStatus.FAILED),
}
_JOB_FAILED = "jobkeel.errors.JobFailed"  # for an ending that no exception of the task's caused
_tasks: dict[str, Any] = {}  # a stored name is only ever looked up here, never imported


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """`OPTIONS` are job options, for every task. A task gets one try unless they say more."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this when a task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        known = _tasks.get(task.module_path)
        if known is None or known.func is not task.func:
            _tasks[task.module_path] = task
            options: Any = {"tries": 1, **self.options, "name": task.module_path}
            app.job(_arun if iscoroutinefunction(task.func) else _run, **options)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        args, kwargs, at = normalize_json(args), normalize_json(kwargs), task.run_after
        at = at if at is None or timezone.is_aware(at) else timezone.make_aware(at)
        call = app.registry[task.module_path].bind(args, kwargs, self.alias, at)
        handle = call.enqueue(queue=task.queue_name, priority=int(task.priority), at=at)
        result = TaskResult(
            task=task,
            id=handle.id,
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            info = app.get(result_id)
        except (JobNotFound, ConfigurationError):
            raise TaskResultDoesNotExist(result_id) from None
        if info.id != result_id or info.name not in _tasks:
            raise TaskResultDoesNotExist(result_id)
        return _result(info)


def _local(moment: datetime | None) -> datetime | None:
    is_naive = moment is not None and timezone.is_naive(timezone.now())
    return timezone.make_naive(moment) if is_naive else moment


def _result(info: JobInfo) -> Any:
    given, attempts = info.args, info.attempts
    errors = [attempt.error for attempt in attempts if attempt.error]
    if info.finished and info.state is not State.SUCCEEDED and not errors:
        errors = list(filter(None, [info.error]))
    last = info.started or (timezone.now().astimezone() if info.worker else None)
    result = TaskResult(
        task=_tasks[info.name].using(
            priority=info.priority,
            queue_name=info.queue,
            run_after=_local(given["run_after"]),
            backend=given["backend"],
        ),
        id=info.id,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        enqueued_at=_local(info.created),
        started_at=_local(next((run.started for run in attempts if run.started), last)),
        finished_at=_local(info.finished),
        last_attempted_at=_local(last),
        args=given["args"],
        kwargs=given["kwargs"],
        backend=given["backend"],
        errors=[TaskError(exception_class_path=_path(e), traceback=e.traceback) for e in errors],
        worker_ids=[run.worker for run in attempts] + ([info.worker] if info.worker else []),
    )
    _set(result, _return_value=info.result)
    return result


def _path(error: ErrorInfo) -> str:
    """The exception's class, from the line of the traceback that names it."""
    pattern = rf"^(?: +\| )?((?:[\w.<>]+\.)?{re.escape(error.type)})(?::|$)"
    if not (names := re.findall(pattern, error.traceback, re.MULTILINE)):
        return _JOB_FAILED
    return str(names[-1] if "." in names[-1] else f"builtins.{names[-1]}")


def _set(result: Any, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)


@contextmanager
def _running() -> Iterator[Any]:
    context = current()
    result = _result(JobInfo(context.record, app.registry, context.connection))
    sender = type(result.task.get_backend())
    task_started.send(sender, task_result=result)
    try:
        yield result
    except Release:
        raise
    except BaseException as error:
        kind, trace = type(error), "".join(format_exception(error))
        path = f"{kind.__module__}.{kind.__qualname__}"
        result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        _set(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        task_finished.send(sender, task_result=result)
        raise
    _set(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())
    task_finished.send(sender, task_result=result)


def _call(result: Any) -> Any:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *result.args, **result.kwargs)


def _run(args: list[Any], kwargs: dict[str, Any], backend: str, run_after: datetime | None) -> Any:
    with _running() as result:
        _set(result, _return_value=normalize_json(_call(result)))
    return result.return_value


async def _arun(
    args: list[Any], kwargs: dict[str, Any], backend: str, run_after: datetime | None
) -> Any:
    # Receivers may use the ORM, so signals are sent from sync code.
    running = _running()
    result = await sync_to_async(running.__enter__)()
    try:
        _set(result, _return_value=normalize_json(await _call(result)))
    except BaseException as error:
        await sync_to_async(running.__exit__)(type(error), error, error.__traceback__)
        raise
    await sync_to_async(running.__exit__)(None, None, None)
    return result.return_value
