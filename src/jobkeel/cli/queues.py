"""Commands about queues and workers."""

import time
from typing import TYPE_CHECKING, Any

import click
import msgspec

from jobkeel.app.application import App
from jobkeel.cli import output
from jobkeel.cli.choosing import connection_option, queues_argument
from jobkeel.cli.output import Styled, json_option, say, span, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import DURATION
from jobkeel.client import quotas
from jobkeel.client.backlog import queue_summaries
from jobkeel.handles.showing import moment
from jobkeel.model.records import State
from jobkeel.wording import command, counted

if TYPE_CHECKING:
    from rich.console import RenderableType

EVERY_QUEUE = (None,)
key_option = click.option(
    "--limit", "key", metavar="KEY", help="A limit's key, in place of queues."
)
SHOWN_STATES = {
    State.READY: "Ready",
    State.RUNNING: "Running",
    State.SCHEDULED: "Later",
    State.WAITING: "Waiting",
    State.FAILED: "Failed",
    State.SUCCEEDED: "Done",
}


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@connection_option
@json_option
@pass_invocation
def status(invocation: Invocation, watch: bool, connection: str | None, as_json: bool) -> None:
    """Show each queue's jobs, and the workers."""
    app = invocation.app
    if as_json:
        output.print_json(_status(app, connection))
        while watch:
            time.sleep(4 * output.REFRESH)
            output.print_json(_status(app, connection))
    elif watch:
        output.watch(lambda: (_status_view(app, connection), False))
    else:
        output.draw(_status_view(app, connection))


def _status(app: App, connection: str | None) -> dict[str, Any]:
    queues, control = queue_summaries(app, connection), app.paused(connection)
    return {
        "stores": {each.name: each.store.description for each in app.connections(connection)},
        "counts": {state.value: sum(queue.counts[state] for queue in queues) for state in State},
        "queues": queues,
        "all_paused": control.all_paused,
        "paused_until": {queue: moment(end) for queue, end in control.until.items()},
        "workers": _workers(app, connection),
    }


def _workers(app: App, connection: str | None = None) -> list[dict[str, Any]]:
    times = ("started", "renewed", "expires", "polled")
    return [
        msgspec.structs.asdict(worker)
        | {name: moment(getattr(worker, name) or None) for name in times}
        for worker in app.workers(connection)
    ]


def _status_view(app: App, connection: str | None) -> "RenderableType":
    from rich.console import Group

    status = _status(app, connection)
    ends = {queue: output.until(end) for queue, end in status["paused_until"].items()}
    rows = [
        (
            Styled(f"{queue.name} (paused{ends.get(queue.name, '')})", "yellow")
            if queue.paused
            else queue.name,
            *(_count_cell(state, queue.counts[state]) for state in SHOWN_STATES),
            "" if queue.wait is None else span(queue.wait),
        )
        for queue in status["queues"]
    ]
    headers = ["Queue~", *(f">{title}" for title in SHOWN_STATES.values()), ">Waited"]
    notes: list[object] = [Styled(store, "dim") for store in status["stores"].values()]
    if workers := status["workers"]:
        running, slots = (sum(each[field] for each in workers) for field in ("running", "slots"))
        notes.append(f"{counted(len(workers), 'worker')}, {running:,} of {slots:,} slots busy.")
    elif app.spawn:
        notes.append("No worker is running. In spawn mode, an enqueue starts one.")
    else:
        notes.append(Styled(f"No worker is running. Start one with: {command('work')}", "yellow"))
    if status["all_paused"]:
        notes.append(
            Styled(
                f"All queues are paused{ends.get('', '')}. To go on: {command('resume')}", "yellow"
            )
        )
    return Group(table(headers, rows) if rows else "No jobs.", "", *map(output.plain, notes))


def _count_cell(state: State, count: int) -> Styled:
    return Styled(f"{count:,}", output.state_cell(state).style if count else "dim")


@click.command()
@json_option
@pass_invocation
def workers(invocation: Invocation, as_json: bool) -> None:
    """List the live workers."""
    found = _workers(invocation.app)
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (
                worker["id"],
                ", ".join(worker["queues"]) or "all",
                f"{worker['running']:,}/{worker['slots']:,}",
                worker["completed"],
                "stopping" if worker["stopping"] else output.relative(worker["started"]),
            )
            for worker in found
        ]
        output.draw(table(["Worker", "Queues~", ">Busy", ">Runs", ">Started"], rows))
    else:
        say("No worker is running.")


@click.command()
@queues_argument
@key_option
@click.option(
    "--for", "duration", type=DURATION, help="End by itself after this long, such as 10m."
)
@connection_option
@pass_invocation
def pause(
    invocation: Invocation,
    queues: list[str],
    key: str | None,
    duration: float | None,
    connection: str | None,
) -> None:
    """Start no more jobs of these queues, or of any.

    Running jobs finish, and enqueues go on. A pause never shortens an earlier one.
    """
    app = invocation.app
    for queue in queues or EVERY_QUEUE:
        app.pause(queue, connection, limit=key, duration=duration)
        if key is None:
            end = moment(app.paused(connection).until.get(queue or ""))
        else:
            found = quotas.of_key(app.connections(connection), key, app.registry.limits)
            end = found[0].paused_until if found else None
        say(f"Paused {_named(queue, key)}{output.until(end)}.")


@click.command()
@queues_argument
@key_option
@connection_option
@pass_invocation
def resume(
    invocation: Invocation, queues: list[str], key: str | None, connection: str | None
) -> None:
    """Undo a pause of these queues, or of all."""
    for queue in queues or EVERY_QUEUE:
        invocation.app.resume(queue, connection, limit=key)
        say(f"Resumed {_named(queue, key)}.")


def _named(queue: str | None, key: str | None) -> str:
    return f"the limit {key!r}" if key else queue or "all queues"


@click.command()
@pass_invocation
def restart(invocation: Invocation) -> None:
    """Have workers finish their jobs and start on the new code."""
    count = len(invocation.app.workers())
    invocation.app.restart()
    say(f"Told {counted(count, 'worker')} to restart." if count else "No worker is running.")
