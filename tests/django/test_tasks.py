"""The backend for `django.tasks`."""

import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 12), reason="django.tasks needs Django 6, which needs Python 3.12"
)


@pytest.fixture
def tasks(shop):
    backend = {"BACKEND": "jobkeel.django.Backend", "QUEUES": ["default", "mail"]}
    backends = {"default": backend, "patient": {**backend, "OPTIONS": {"tries": 2, "backoff": 0}}}
    shop.add("settings.py", f"TASKS = {backends}\n")
    shop.copy("tasks", "shop/tasks.py")
    return shop


@pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
def test_results_errors_context_and_signals(tasks):
    tasks.migrate()
    tasks.worker()
    tasks.script("task_results")
    assert [mark["a"] for mark in tasks.marks("add")] == [1]
    for task, ending in (("count", "SUCCESSFUL"), ("refuse", "FAILED")):
        seen = {(m["name"], m["status"]) for m in tasks.marks("signal") if m["task"] == task}
        assert seen == {("enqueued", "READY"), ("started", "RUNNING"), ("ended", ending)}


def test_priority_and_run_after(tasks):
    tasks.script("task_priorities")
    assert tasks.worker("--stop-when-empty").wait(60) == 0
    assert [mark["a"] for mark in tasks.marks("add")] == [50, 1, -5]
