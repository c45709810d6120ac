"""Choosing what a command acts on: by name, by the start of an id, or by filters."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import click

from jobkeel.app.application import App
from jobkeel.cli.output import say
from jobkeel.cli.values import DURATION, QUEUE_NAMES, F
from jobkeel.errors import BatchNotFound, ConfigurationError, JobNotFound
from jobkeel.handles.criteria import words_by_name
from jobkeel.handles.selection import Filters
from jobkeel.model import checks
from jobkeel.model.changes import Query
from jobkeel.model.records import State
from jobkeel.policy.groups import BATCH
from jobkeel.wording import command

MOST_CANDIDATES = 4

connection_option = click.option("--connection", help="Only this connection. [default: all]")
limit_option = click.option(
    "--limit",
    type=click.IntRange(0, 2**30),
    default=100,
    show_default=True,
    help="The most to list; 0 for all.",
)
queues_argument = click.argument(
    "queues",
    nargs=-1,
    type=QUEUE_NAMES,
    metavar="[QUEUE]...",
    callback=lambda _context, _parameter, lists: [name for names in lists for name in names],
)
_FILTERS = (
    click.option("--queue", help="Only this queue."),
    click.option("--name", help="Only jobs of this name."),
    click.option("--batch", metavar="ID", help="Only members of this batch."),
    click.option("--chain", metavar="ID", help="Only steps of this chain."),
    click.option("--parent", metavar="ID", help="Only children of this job."),
    click.option("--tag", help="Only jobs with this tag."),
    click.option(
        "--arg", "args", multiple=True, metavar="NAME=VALUE", help="Only with this argument."
    ),
    click.option("--context", multiple=True, metavar="NAME=VALUE", help="Only with this context."),
    click.option("--correlation-id", metavar="ID", help="Only with this correlation id."),
    click.option("--text", help="In the name, id, tags, arguments, context or error."),
    click.option("--older-than", type=DURATION, help="Ended, or else enqueued, this long ago."),
    click.option("--newer-than", type=DURATION, help="The opposite. Such as 90s, 2h or 7d."),
    connection_option,
)


def filter_options(function: F) -> F:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def state_option(states: tuple[State, ...], default: str) -> Callable[[F], F]:
    return click.option(
        "--state",
        type=click.Choice([state.value for state in states]),
        multiple=True,
        metavar="STATE",
        help=f"{', '.join(states).capitalize()}; may be repeated. [default: {default}]",
    )


def filters_from(app: App, flags: dict[str, Any]) -> Filters:
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if len(given.keys() & {"batch", "chain", "parent", "tag"}) > 1:
        raise click.UsageError("Give only one of --batch, --chain, --parent and --tag.")
    for name in given.keys() & {"args", "context"}:
        given[name] = words_by_name(given[name])
    if "batch" in given:
        given["batch"] = full_batch_id(app, given["batch"])
    if "parent" in given:
        with suppress(JobNotFound):  # its children may outlast it
            given["parent"] = full_job_id(app, given["parent"])
    if "name" in given and (names := names_ending_in(app, given["name"])):
        say(f"--name takes a job's whole name, such as {names[0]}", err=True)
    return cast(Filters, given)


def names_ending_in(app: App, name: str) -> list[str]:
    """The jobs that `name` stands for if its module was left out."""
    if app.registry.get(name):
        return []
    return [job.name for job in app.registry if job.name.endswith(f".{name}") and not job.is_hook]


def _only(start: str, candidates: list[str], kind: str) -> str | None:
    if len(candidates) > 1:
        raise ConfigurationError(
            f"More than one {kind} id starts with {start!r}, such as "
            f"{', '.join(sorted(candidates)[:MOST_CANDIDATES])}. Give more of it."
        )
    return next(iter(candidates), None)


def full_job_id(app: App, start: str) -> str:
    try:
        return app.get(start).id
    except JobNotFound:
        query = Query(id_prefix=start, limit=MOST_CANDIDATES)
        connections = app.connections() if checks.is_name(start) else []
        ids = {job.id for each in connections for job in each.store.search(query)}
        if found := _only(start, list(ids), "job"):
            return found
        with suppress(BatchNotFound):
            batch = app.get_batch(start).id
            raise ConfigurationError(
                f"{batch} is a batch, not a job. Choose its members with --batch, "
                f"or see it with: {command(f'batches {batch}')}"
            ) from None
        raise


def full_batch_id(app: App, start: str) -> str:
    try:
        return app.get_batch(start).id
    except BatchNotFound:
        ids = {
            cell.key.removeprefix(BATCH)
            for each in (app.connections() if checks.is_name(start) else [])
            for cell in each.store.scan_cells(BATCH + start, MOST_CANDIDATES)
        }
        if found := _only(start, list(ids), "batch"):
            return found
        raise
