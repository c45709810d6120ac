"""The `run` command."""

import pdb

import click

from jobkeel.cli.choosing import full_job_id
from jobkeel.cli.output import say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.model.records import Ending
from jobkeel.runtime import foreground
from jobkeel.runtime.failures import leaves_of
from jobkeel.worker import logs

_WENT_WELL = (Ending.SUCCEEDED, Ending.SKIPPED, Ending.RELEASED, Ending.SUSPENDED)


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--pdb", "wants_debugger", is_flag=True, help="Open the debugger where it fails.")
@pass_invocation
def run(invocation: Invocation, job_id: str, wants_debugger: bool) -> None:
    """Run one stored job here, with the terminal attached.

    It takes a ready, scheduled, failed or cancelled job, and stores the outcome. The job's limits
    apply, and its timeout does not. A failed or cancelled job gets one try.
    """
    app = invocation.app
    logs.configure("text", quiet=False)
    info = app.get(full_job_id(app, job_id))
    connection, errors = app.connection(info.connection), list[BaseException]()
    ending = foreground.run(
        app, connection, info.record, app.lease, lambda error, _: errors.append(error)
    )
    info = app.get(info.id)
    if ending is None:
        why = info.error or "one of its limits has no room now"
        raise click.ClickException(f"Job {info.id} did not start, and is {info.state}: {why}")
    if error := ending is not Ending.SUCCEEDED and info.attempts and info.attempts[-1].error:
        for line in (error.traceback or str(error)).splitlines():
            say(line, err=True)
    say(f"Ran {info.name} ({ending}). Job {info.id} is now {info.state}.")
    if wants_debugger and errors and ending is Ending.FAILED:
        pdb.post_mortem(leaves_of(errors[0])[0].__traceback__ or errors[0].__traceback__)
    if ending not in _WENT_WELL:
        raise click.exceptions.Exit(1)
