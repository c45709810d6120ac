"""Commands that exit with 1 when something is wrong."""

import socket
from typing import Any

import click

from jobkeel.cli import output
from jobkeel.cli.choosing import connection_option, queues_argument
from jobkeel.cli.output import Styled, json_option, say, span
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import DURATION
from jobkeel.client import alerts
from jobkeel.client.backlog import queue_summaries
from jobkeel.client.listeners import Event
from jobkeel.client.operations import live_workers
from jobkeel.engine.connection import distinct
from jobkeel.errors import JobkeelError
from jobkeel.model.records import State
from jobkeel.policy.workers import WorkerRecord

FIRST_CHILD_WITHIN = 5.0  # seconds
LEVEL_STYLES = {"ok": "green", "warning": "yellow", "trouble": "red"}


@click.command()
@queues_argument
@click.option(
    "--max",
    "most",
    type=click.IntRange(min=0),
    default=1000,
    show_default=True,
    help="The most ready and waiting jobs that a queue may have.",
)
@click.option("--max-wait", type=DURATION, help="The longest that a ready job may have waited.")
@connection_option
@json_option
@pass_invocation
def monitor(
    invocation: Invocation,
    queues: list[str],
    most: int,
    max_wait: float | None,
    connection: str | None,
    as_json: bool,
) -> None:
    """Check that queues are neither too long nor too slow.

    For each one that is, it calls the App's queue_busy listeners, and then exits with 1. It also
    checks and calls the App's alert hooks, and exits with 1 while an alert is raised.
    """
    app = invocation.app
    reports: list[dict[str, Any]] = []
    for queue in queue_summaries(app, connection, queues):
        size, wait = queue.counts[State.READY] + queue.counts[State.WAITING], queue.wait or 0.0
        reasons = [f"over {most:,} jobs"] if size > most else []
        reasons += [f"over {max_wait:g} s"] if max_wait is not None and wait > max_wait else []
        details = {"queue": queue.name, "size": size, "wait": wait, "reason": " and ".join(reasons)}
        reports.append({**details, "busy": bool(reasons)})
        if reasons:
            app.listeners.emit(Event("queue_busy", details=details))
    if as_json:
        output.print_json(reports)
    elif reports:
        output.draw(output.table(["Queue~", ">Jobs", ">Waited", "State~"], map(_row, reports)))
    else:
        say("No jobs.")
    raised = [
        alert
        for each in distinct(app.connections(connection))
        for hook in app.alert_hooks.values()
        for alert in alerts.check(app, each, hook, always=True)
        if not queues or alert.queue in (None, *queues)
    ]
    for message in dict.fromkeys(map(str, raised)):
        say(f"Alert: {message}", err=True)
    if raised or any(report["busy"] for report in reports):
        raise click.exceptions.Exit(1)


def _row(report: dict[str, Any]) -> list[object]:
    verdict = (
        Styled(f"busy: {report['reason']}", "red") if report["busy"] else Styled("ok", "green")
    )
    return [report["queue"], report["size"], span(report["wait"]), verdict]


@click.command()
@click.option("--within", type=DURATION, default=30.0, help="What is recent. [default: 30s]")
@click.option("--any-host", is_flag=True, help="Accept a worker on another host.")
@connection_option
@json_option
@pass_invocation
def health(
    invocation: Invocation, within: float, any_host: bool, connection: str | None, as_json: bool
) -> None:
    """Check that a worker on this host is making progress.

    Such a worker has a live lease and children that are ready, and has lately looked for work or
    had no room for more.
    """
    host, troubles = socket.gethostname(), dict[str, str | None]()
    try:
        for each in invocation.app.connections(connection):
            for worker in live_workers(each):
                if any_host or worker.host == host:
                    trouble = _trouble_of(worker, each.clock.now(), within)
                    troubles[worker.id] = troubles.get(worker.id) or trouble
        absent = f"No worker{'' if any_host else f' on {host}'} holds a live lease."
        verdicts = [f"Worker {name} {trouble}." for name, trouble in troubles.items() if trouble]
    except JobkeelError as error:
        troubles, absent, verdicts = {}, str(error), []
    healthy = [name for name, trouble in troubles.items() if trouble is None]
    message = (
        f"Worker {healthy[0]} is making progress." if healthy else " ".join(verdicts) or absent
    )
    if as_json:
        output.print_json({"healthy": bool(healthy), "workers": healthy, "message": message})
    else:
        say(f"{'Healthy' if healthy else 'Unhealthy'}: {message}")
    if not healthy:
        raise click.exceptions.Exit(1)


def _trouble_of(worker: WorkerRecord, now: float, within: float) -> str | None:
    if (silence := now - worker.renewed) > within:
        return f"has not renewed its lease for {span(silence)}"
    if worker.stopping:  # it is finishing its jobs, and a failed probe would get it killed
        return None
    # `polled` is stored only when the lease is renewed, so compare it with that time.
    if (idle := worker.renewed - max(worker.polled, worker.started)) > within:
        return f"has not looked for work for {span(idle)}"
    was_never_ready = not worker.processes and not worker.completed
    is_past_start = worker.renewed - worker.started > min(within, FIRST_CHILD_WITHIN)
    if worker.unready > within or (was_never_ready and is_past_start):
        return "cannot start a child process"
    return None


@click.command()
@click.option(
    "--long-transaction", type=DURATION, default=60.0, help="What counts as long. [default: 60s]"
)
@json_option
@pass_invocation
def doctor(invocation: Invocation, long_transaction: float, as_json: bool) -> None:
    """Look for what loses or stalls jobs."""
    from jobkeel.doctor.examination import examine

    findings = examine(invocation.app, long_transaction)
    if as_json:
        output.print_json(findings)
    else:
        has_several = len(invocation.app.targets) > 1
        rows = [
            (
                Styled(each.level, LEVEL_STYLES[each.level]),
                f"{each.connection}: {each.check}"
                if has_several and each.connection
                else each.check,
                each.message,
            )
            for each in findings
        ]
        output.draw(output.table(["", "", "~"], rows))
    if any(finding.level == "trouble" for finding in findings):
        raise click.exceptions.Exit(1)
