"""The `signal` command."""

import os

import click
from msgspec import Raw

from jobkeel.cli.choosing import full_job_id
from jobkeel.cli.output import say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.policy.waits import wait_of


# Unknown options are taken as arguments, so that the value may be a negative number.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("job_id", metavar="ID")
@click.argument("name")
@click.argument("value", metavar="[JSON]", default="null")
@click.option("--key", help="For 24 hours, the same key sends nothing more.")
@pass_invocation
def signal(invocation: Invocation, job_id: str, name: str, value: str, key: str | None) -> None:
    """Send a signal to a job's `receive`.

    \b
        jobkeel signal ID approval true
    """
    if name.startswith("--"):
        raise click.NoSuchOption(name)
    app = invocation.app
    job = app.get(full_job_id(app, job_id))
    app.signal(job.id, name, Raw(os.fsencode(value)), key=key)
    say(f"Sent {name!r} to {job.id}.")
    if (wait := wait_of(job.record)) and wait.signals and name not in wait.signals:
        say(f"It is kept for later, as the job now waits for {job.waiting_for}.", err=True)
