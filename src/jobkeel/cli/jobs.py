"""Commands that show jobs."""

import json
import shutil
import sys
from typing import Any

import click

from jobkeel.cli import output
from jobkeel.cli.choosing import (
    filter_options,
    filters_from,
    full_job_id,
    limit_option,
    state_option,
)
from jobkeel.cli.output import Styled, json_option, local_time, relative, say, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.engine.connection import DEFAULT
from jobkeel.errors import IncompleteSearch
from jobkeel.handles.info import JobInfo
from jobkeel.handles.showing import HIDDEN
from jobkeel.handles.steps import StepInfo
from jobkeel.model.records import State
from jobkeel.wording import duration, shorten

OTHER_COLUMNS = 56  # the width of a listing without its names
MOST_STEPS = 40


def _listed(invocation: Invocation, limit: int, flags: dict[str, Any]) -> list[JobInfo]:
    app = invocation.app
    try:
        found = app.jobs(limit=limit + 1 if limit else None, **filters_from(app, flags))
    except IncompleteSearch as incomplete:
        if not incomplete.found:
            raise
        found, warning = list[JobInfo](incomplete.found), str(incomplete)
        click.get_current_context().call_on_close(lambda: say(warning, err=True))
    if limit and len(found) > limit:
        note = f"These are the newest {limit:,}. For all of them, add --limit 0"
        click.get_current_context().call_on_close(lambda: say(note, err=True))
        found.pop()
    return found


@click.command()
@state_option(tuple(State), "all")
@filter_options
@limit_option
@json_option
@pass_invocation
def jobs(invocation: Invocation, /, limit: int, as_json: bool, **flags: Any) -> None:
    """List jobs, newest first."""
    found = _listed(invocation, limit, flags)
    if as_json:
        output.print_json([job.to_dict() for job in found])
    elif found:
        rows = [(job.id, _name(job), job.queue, _state_cell(job), _when(job)) for job in found]
        output.draw(table(["ID", "Name~", "Queue~", "State", ">When"], rows))
    else:
        say("No jobs.")


def _name(job: JobInfo) -> str:
    """On a narrow screen a long name loses its start, which says the least."""
    room = max(shutil.get_terminal_size().columns - OTHER_COLUMNS, 20)
    is_too_long = sys.stdout.isatty() and len(job.name) > room
    return f"...{job.name[3 - room :]}" if is_too_long else job.name


def _state_cell(job: JobInfo) -> Styled:
    text, style = output.state_cell(job.state)
    has_progress = job.state is State.RUNNING and job.progress is not None
    return Styled(f"{text} {job.progress:.0%}" if has_progress else text, style)


def _when(job: JobInfo) -> str:
    return relative(job.finished or (job.due if job.state is State.SCHEDULED else job.created))


@click.command()
@filter_options
@limit_option
@json_option
@pass_invocation
def failed(invocation: Invocation, /, limit: int, as_json: bool, **flags: Any) -> None:
    """List failed jobs, with their errors."""
    found = _listed(invocation, limit, {**flags, "state": State.FAILED})
    if as_json:
        output.print_json([job.to_dict() for job in found])
    elif found:
        rows = [(j.id, _name(j), _when(j), shorten(j.public_error or "", 200)) for j in found]
        output.draw(table(["ID", "Name~", ">Failed", "Error~"], rows))
    else:
        say("No failed jobs.")


@click.command()
@click.argument("job_id", metavar="ID")
@click.option(
    "--steps",
    "most",
    type=click.IntRange(0, 2**30),
    help=f"The most steps to show; 0 for all. [default: {MOST_STEPS}; with --json, all]",
)
@json_option
@pass_invocation
def show(invocation: Invocation, job_id: str, most: int | None, as_json: bool) -> None:
    """Show one job, with its steps and each of its runs."""
    job = invocation.app.get(full_job_id(invocation.app, job_id))
    shown = job.to_dict()
    if most is None:
        most = 0 if as_json else MOST_STEPS
    steps, earlier = job.latest_steps(most) if most else (job.steps, None)
    if as_json:
        output.print_json({**shown, "steps": [step.to_dict() for step in steps]})
        return
    facts = [(Styled(name, "dim"), fact) for name, fact in _facts(job, shown).items() if fact]
    output.draw(table(["", "~"], facts))
    if steps:
        click.echo()
        if earlier:
            say(f"These are its latest {len(steps):,} steps. For all of them, add --steps 0")
        headers = [">#", "Kind", "Name~", "State", "Started", ">Took", "~"]
        output.draw(table(headers, map(_step_row, steps)))
    for run, public in zip(job.attempts, shown["attempts"], strict=True):
        words = [f"Run {run.number}: {run.outcome}", local_time(run.finished), f"on {run.worker}"]
        if run.started and run.finished:
            words[0] += f" after {duration((run.finished - run.started).total_seconds())}"
        click.echo()
        output.draw(output.plain(Styled(", ".join(words), "bold")))
        if error := public["error"]:
            has_trace = error["traceback"] not in ("", HIDDEN)
            text = error["traceback"] if has_trace else f"{error['type']}: {error['message']}"
            for line in text.rstrip().split("\n"):
                say(f"  {line}")


def _step_row(step: StepInfo) -> tuple[object, ...]:
    took = "" if step.seconds is None else duration(step.seconds)
    until = f"until {local_time(step.until)}" if step.until and step.state is State.WAITING else ""
    detail = "  ".join(filter(None, [step.child_id, until, step.summary(60)]))
    state, name = output.state_cell(step.state), "" if step.kind == "sleep" else step.name
    return str(step.number), step.kind, name, state, local_time(step.started), took, detail


def _facts(job: JobInfo, shown: dict[str, Any]) -> dict[str, object]:
    def as_text(field: str) -> str:
        is_hidden = job.record.encrypted and shown[field] == HIDDEN
        return HIDDEN if is_hidden else shorten(json.dumps(shown[field], ensure_ascii=False), 2000)

    progress = job.progress is not None and f"{job.progress:.0%} {shown['progress_message'] or ''}"
    return {
        "id": job.id,
        "name": job.name,
        "state": output.state_cell(job.state),
        "waiting for": job.waiting_for,
        "progress": progress,
        "queue": job.queue,
        "connection": job.connection != DEFAULT and job.connection,
        "priority": job.priority,
        "tags": ", ".join(job.tags),
        "batch": job.batch_id,
        "chain": job.chain_id,
        "parent": job.parent_id,
        "correlation": job.correlation_id,
        "worker": job.worker,
        "created": local_time(job.created),
        "due": job.state is State.SCHEDULED and f"{local_time(job.due)} ({relative(job.due)})",
        "finished": local_time(job.finished),
        "arguments": as_text("args"),
        "context": shown["context"] and as_text("context"),
        "result": job.state is State.SUCCEEDED and as_text("result"),
        "error": shorten(job.public_error or "", 2000),
    }
