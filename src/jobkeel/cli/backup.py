"""The `backup` and `restore` commands."""

from functools import partial
from pathlib import Path

import click

from jobkeel.backup import restoring, saving
from jobkeel.cli.choosing import connection_option
from jobkeel.cli.output import say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.csv_import import uploads
from jobkeel.wording import command, counted

file_argument = click.argument("file", type=click.Path(path_type=Path, readable=False))


@click.command()
@file_argument
@connection_option
@pass_invocation
def backup(invocation: Invocation, file: Path, connection: str | None) -> None:
    """Copy all jobs and workflows to a file, while workers run."""
    jobs = saving.save(invocation.app.connections(connection), file)
    say(f"Saved {counted(jobs.total(), 'job')} to {file}.")


@click.command()
@file_argument
@click.option("--move", is_flag=True, help="The original store is gone: take over its uploads.")
@connection_option
@pass_invocation
def restore(invocation: Invocation, file: Path, move: bool, connection: str | None) -> None:
    """Load a backup into an empty store of any kind.

    If a restore stops halfway, run it again: it goes on from there.
    """
    app = invocation.app
    connections, storage = app.connections(connection), partial(uploads.storage, app, None)
    jobs = restoring.restore(connections, file, connection, move=move, storage=storage)
    say(f"Restored {counted(jobs.total(), 'job')} from {file}.")
    orders = app.paused(connection)
    if orders.all_paused or orders.paused:
        queues = "all queues" if orders.all_paused else ", ".join(sorted(orders.paused))
        say(f"Paused, as when it was saved: {queues}. To go on: {command('resume')}")
