"""Commands that set a project up."""

import click

from jobkeel.cli.root import Invocation, pass_invocation


@click.command()
@pass_invocation
def migrate(invocation: Invocation) -> None:
    """Create or upgrade the store's tables."""
    steps = invocation.app.migrate()
    click.echo(f"Applied {steps} migration(s)." if steps else "The store is up to date.")
