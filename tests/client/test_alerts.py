from datetime import timedelta

import pytest

from jobkeel import App, ConfigurationError
from jobkeel.client import alerts
from tests.support.waiting import wait_until


def heard(project, kind):
    return [(mark["queue"], mark["recovered"]) for mark in project.marks(kind)]


@pytest.mark.backends("sqlite")
def test_a_fleet_raises_each_alert_once_and_monitor_notices_that_there_is_none(project):
    jobs = project.load("client/apps/alerting")
    for _ in range(2):
        checked = project.cli("monitor")
        assert (checked.returncode, checked.stderr) == (1, "Alert: No worker is up.\n")
    assert heard(project, "no_worker") == [(None, False)]

    for _ in range(2):
        project.worker("--queue", "money")
    project.wait_for_marks("no_worker", 2)
    waiting = jobs.blocked.enqueue()
    jobs.app.enqueue_many([jobs.pay.bind(False)] * 3)
    project.wait_for_marks("failures")
    wait_until(lambda: ("default", False) in heard(project, "wait"))
    jobs.app.cancel(waiting.id)
    jobs.app.enqueue_many([jobs.pay.bind(True)] * 20)
    project.wait_for_marks("failures", 2)
    wait_until(lambda: ("default", True) in heard(project, "wait"))
    assert heard(project, "no_worker") == [(None, False), (None, True)]
    assert heard(project, "failures") == [("money", False), ("money", True)]
    assert [gone for queue, gone in heard(project, "wait") if queue == "default"] == [False, True]


def test_a_hook_that_fails_is_called_again_in_order_and_a_paused_queue_is_no_alert():
    app, calls = App(), []
    job = app.job(lambda: None, name="noop")

    @app.on_alert(wait=60, no_worker=False)
    def page(alert):
        calls.append((alert.id, alert.recovered))
        if len(calls) == 1:
            raise ConnectionError

    def check_after(seconds):
        queue.set_time(queue.now + timedelta(seconds=seconds))
        [hook] = app.alert_hooks.values()
        return [each.kind for each in alerts.check(app, queue.connection, hook, always=True)]

    with app.fake() as queue:
        handle = job.enqueue()
        app.pause("default")
        assert (check_after(100), calls) == ([], [])
        app.resume("default")
        assert check_after(0) == ["wait"]
        app.cancel(handle.id)
        assert check_after(-0.5) == []  # the clock may even step back
        assert len(calls) == 1
        check_after(5)
        check_after(5)
    assert [recovered for _, recovered in calls] == [False, False, True]
    assert calls[0] == calls[1]


@pytest.mark.parametrize(
    "options",
    [{"wait": 0}, {"failures": 10}, {"failures": "5%"}, {"min_failures": 0}, {"queue": ""}],
)
def test_bad_thresholds_are_refused(options):
    with pytest.raises(ConfigurationError, match="must be"):
        App().on_alert(**options)
