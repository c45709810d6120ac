"""What the broker's tests share."""

from jobkeel.broker import pending
from tests.support.waiting import wait_until


def idle_worker(project, *flags, queue="default", **environment):
    """A worker that polls once an hour, and has made its first looks."""
    worker = project.worker("--sleep", "1h", *flags, **environment)

    def has_run_one():
        # Another worker may take some of these.
        handle = project.app.registry[f"{project.module_name}.note"].bind(-1).enqueue(queue=queue)
        info = project.wait_for_state(handle, "succeeded")
        return f"-{worker.pid}-" in info.attempts[0].worker

    wait_until(has_run_one)
    return worker


def entries(project):
    return project.app.connection().store.scan_cells(pending.PREFIX, 10_000)


def numbers(project):
    return sorted(mark["number"] for mark in project.marks("run") if mark["number"] >= 0)
