"""The `limits` command."""

import click

from jobkeel.cli import output
from jobkeel.cli.choosing import connection_option, limit_option
from jobkeel.cli.output import Styled, json_option, relative, say, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.client import quotas
from jobkeel.client.quotas import LimitInfo
from jobkeel.wording import duration


@click.command()
@click.argument("key", required=False)
@click.option("--set", "count", type=click.IntRange(0, quotas.HIGHEST), help="Give KEY this count.")
@click.option("--reset", is_flag=True, help="Give KEY the code's count again.")
@limit_option
@connection_option
@json_option
@pass_invocation
def limits(
    invocation: Invocation,
    key: str | None,
    count: int | None,
    reset: bool,
    limit: int,
    connection: str | None,
    as_json: bool,
) -> None:
    """Show the use and the waiters of limits, or change one.

    \b
        jobkeel limits webhook:7 --set 20
    """
    if reset and count is not None:
        raise click.UsageError("Give --set or --reset, not both.")
    app = invocation.app
    if reset or count is not None:
        if key is None:
            raise click.UsageError("--set and --reset need a KEY.")
        app.set_limit(key, count, connection)
    if key is None:
        found = app.limits(connection)
    else:
        found = quotas.of_key(app.connections(connection), key, app.registry.limits)
    shown = found[: limit or None]
    if as_json:
        output.print_json([each.to_dict() for each in shown])
    elif shown:
        headers = ["Key~", "Kind", ">Used", ">Limit", ">Waiting", "State"]
        output.draw(table(headers, map(_row, shown)))
    else:
        say("No limit is in use." if key is None else f"The key {key!r} is not in use.")
    if len(found) > len(shown):
        say(f"These are {len(shown):,} of {len(found):,}. Give a KEY, or --limit 0.", err=True)


def _row(info: LimitInfo) -> tuple[object, ...]:
    count = "" if info.limit is None else f"{info.limit:,}"
    count += f" per {duration(info.per)}" if info.per else ""
    count += "" if info.override is None else " (changed)"
    state = f"opens {relative(info.opens)}" if info.opens else ""
    if info.paused:
        state = f"paused{output.until(info.paused_until)}"
    kind = info.kind or "not in use"
    return info.key or "(encrypted)", kind, info.used, count, info.waiting, Styled(state, "yellow")
