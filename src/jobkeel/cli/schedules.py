"""The `schedules` command."""

import click

from jobkeel.app.application import App
from jobkeel.cli import output
from jobkeel.cli.output import json_option, relative, say, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.definitions.schedules import Schedule
from jobkeel.errors import ConfigurationError


@click.command()
@click.option("--run", metavar="NAME", help="Enqueue this schedule's work now, as an extra run.")
@json_option
@pass_invocation
def schedules(invocation: Invocation, run: str | None, as_json: bool) -> None:
    """List schedules and their next runs, or run one now."""
    if run is not None:
        enqueued = _schedule_named(invocation.app, run).run_now()
        if as_json:
            output.print_json({"id": enqueued})
        else:
            say(enqueued)
        return
    found = [schedule.to_dict() for schedule in invocation.app.schedules]
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (
                each["name"],
                each["timetable"],
                output.local_time(each["next_run"]),
                relative(each["last_run"]) or "never",
            )
            for each in found
        ]
        output.draw(table(["Name~", "Timetable~", "Next run", ">Last run"], rows))
    else:
        say("No schedules. Declare one with app.schedule(...)")


def _schedule_named(app: App, name: str) -> Schedule:
    found = app.schedules.matching(name)
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(repr(each.identity) for each in found)
        raise ConfigurationError(f"Several schedules are named {name!r}. Ask for {choices}")
    known = ", ".join(schedule.name for schedule in app.schedules) or "none"
    raise ConfigurationError(f"There is no schedule {name!r}. This App has {known}")
