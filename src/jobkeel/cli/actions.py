"""Commands that retry, cancel and delete jobs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import click

from jobkeel.app.application import App
from jobkeel.cli.choosing import filter_options, filters_from, full_job_id, state_option
from jobkeel.cli.output import say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.client.operations import PRUNABLE
from jobkeel.errors import ConfigurationError, JobNotFound, WrongState
from jobkeel.handles.selection import Filters
from jobkeel.handles.steps import name_or_number
from jobkeel.model.records import BROKEN, FINISHED, State
from jobkeel.wording import counted

QUEUED = (State.WAITING, State.SCHEDULED, State.READY)
MOST_COUNTED = 1000
PRUNE_AFTER = 24 * 3600.0

ids_argument = click.argument("ids", nargs=-1, metavar="[ID...|all]")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def _bulk_filters(app: App, ids: tuple[str, ...], flags: dict[str, Any]) -> Filters | None:
    """The filters, or None if the jobs are named by id."""
    filters = filters_from(app, flags)
    if ids == ("all",) or (filters and not ids):
        return filters
    if filters or not ids or "all" in ids:
        raise click.UsageError("Give either ids, or 'all', or filters such as --queue.")
    return None


def _full_ids(app: App, ids: tuple[str, ...]) -> list[str]:
    """All are looked up first, so that a mistyped one changes nothing."""
    return list(dict.fromkeys(full_job_id(app, start) for start in ids))


def _act_on_each(ids: Iterable[str], action: Callable[[str], None], done: str) -> None:
    is_trouble = False
    for job_id in ids:
        try:
            action(job_id)
        except (ConfigurationError, JobNotFound, WrongState) as error:
            say(f"Error: {error}", err=True)
            is_trouble = True
        else:
            say(f"{done} {job_id}.")
    if is_trouble:
        raise click.exceptions.Exit(1)


def _ask(question: str) -> None:
    try:
        if click.confirm(question, err=True):
            return
    except click.Abort:
        click.echo(err=True)
    raise click.ClickException("Nothing was deleted. To delete without being asked, pass --yes.")


def _count(app: App, filters: Filters) -> int:
    return len(app.jobs(limit=MOST_COUNTED + 1, **filters))


def _delete(app: App, filters: Filters, kind: str, yes: bool, delete: Callable[..., int]) -> None:
    if not yes:
        count = _count(app, filters)
        if not count:
            say(f"No {kind}s to delete.")
            return
        more = "more than " if count > MOST_COUNTED else ""
        _ask(f"Delete {more}{counted(min(count, MOST_COUNTED), kind)}?")
    say(f"Deleted {counted(delete(**filters), kind)}.")


@click.command()
@ids_argument
@state_option(BROKEN, "failed")
@click.option(
    "--from-step", metavar="NAME", help="Forget this step and later ones. Or give its number."
)
@filter_options
@pass_invocation
def retry(
    invocation: Invocation, /, ids: tuple[str, ...], from_step: str | None, **flags: Any
) -> None:
    """Run failed jobs again, with all their tries."""
    app = invocation.app
    if (filters := _bulk_filters(app, ids, flags)) is None:
        step = None if from_step is None else name_or_number(from_step)
        _act_on_each(_full_ids(app, ids), partial(app.retry, from_step=step), "Retrying")
    elif from_step is not None:
        raise click.UsageError("--from-step takes jobs by id, not by filters.")
    else:
        say(f"Retrying {counted(app.retry_all(**filters), 'job')}.")


@click.command()
@ids_argument
@filter_options
@pass_invocation
def cancel(invocation: Invocation, /, ids: tuple[str, ...], **flags: Any) -> None:
    """Cancel unfinished jobs, and stop those that run."""
    app = invocation.app
    if (filters := _bulk_filters(app, ids, flags)) is None:
        _act_on_each(_full_ids(app, ids), app.cancel, "Cancelled")
    elif (batch_id := filters.get("batch")) and len(filters) == 1:
        app.cancel_batch(batch_id)
        say(f"Cancelled batch {batch_id}.")
    else:
        say(f"Cancelled {counted(app.cancel_all(**filters), 'job')}.")


@click.command()
@ids_argument
@filter_options
@yes_option
@pass_invocation
def forget(invocation: Invocation, /, ids: tuple[str, ...], yes: bool, **flags: Any) -> None:
    """Delete jobs by id. Filters choose among the failed ones."""
    app = invocation.app
    if (filters := _bulk_filters(app, ids, flags)) is not None:
        _delete(app, {**filters, "state": State.FAILED}, "failed job", yes, app.forget_all)
        return
    chosen = _full_ids(app, ids)
    if not yes:
        for job in map(app.get, chosen):
            say(f"{job.id}  {job.name}  {job.state}", err=True)
        _ask(f"Delete {counted(len(chosen), 'job')}?")
    _act_on_each(chosen, app.forget, "Deleted")


@click.command()
@filter_options
@yes_option
@pass_invocation
def flush(invocation: Invocation, /, yes: bool, **flags: Any) -> None:
    """Delete failed jobs."""
    app = invocation.app
    filters = filters_from(app, {**flags, "state": State.FAILED})
    _delete(app, filters, "failed job", yes, app.forget_all)


@click.command()
@state_option(QUEUED, "all three")
@filter_options
@yes_option
@pass_invocation
def clear(invocation: Invocation, /, yes: bool, **flags: Any) -> None:
    """Delete jobs that are yet to run.

    Their keys and limits are freed, and their chains and batches count them as cancelled.
    """
    app = invocation.app
    filters = filters_from(app, {**flags, "state": flags["state"] or QUEUED})
    _delete(app, filters, "queued job", yes, app.forget_all)


@click.command()
@state_option(FINISHED, "all but failed")
@filter_options
@yes_option
@pass_invocation
def prune(invocation: Invocation, /, yes: bool, **flags: Any) -> None:
    """Delete finished jobs before their time is up.

    Unless an age is given, it deletes those that ended over 24 hours ago. Workers do this by
    themselves once a job's `keep` has passed.
    """
    app = invocation.app
    if flags["older_than"] is None and flags["newer_than"] is None:
        flags["older_than"] = PRUNE_AFTER
        say("Choosing jobs that ended over 24 hours ago. Change that with --older-than.", err=True)
    filters = filters_from(app, {**flags, "state": flags["state"] or PRUNABLE})
    _delete(app, filters, "finished job", yes, app.prune)


@click.command()
@state_option(tuple(State), "all")
@filter_options
@yes_option
@pass_invocation
def erase(invocation: Invocation, /, yes: bool, **flags: Any) -> None:
    """Stop and delete jobs, with every copy of their data.

    \b
        jobkeel erase --context tenant=7
    """
    app = invocation.app
    filters = filters_from(app, flags)
    if not filters.keys() - {"connection"}:
        raise click.UsageError("Give a filter, such as --context tenant=7.")
    if not yes:
        # It goes on even with none, as a hook may hold the copy of a job that is deleted.
        count = _count(app, filters)
        more = "more than " if count > MOST_COUNTED else ""
        _ask(f"Erase {more}{counted(min(count, MOST_COUNTED), 'job')}, and every matching copy?")
    say(f"Erased {counted(app.erase(**filters), 'job')}.")
