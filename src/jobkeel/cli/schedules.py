"""The `schedules` command."""

from typing import Any

import click

from jobkeel.app.application import App
from jobkeel.cli import output
from jobkeel.cli.enqueue import carrying, job_named, read_arguments
from jobkeel.cli.output import json_option, relative, say, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import DURATION
from jobkeel.client import stored_schedules
from jobkeel.client.stored_schedules import StoredSchedule
from jobkeel.definitions.call import Call
from jobkeel.definitions.schedules import Schedule
from jobkeel.errors import ConfigurationError


@click.command()
@click.argument("work", nargs=-1, metavar="[JOB [[PARAMETER=]VALUE]...]")
@click.option("--run", metavar="NAME", help="Enqueue this schedule's work now, as an extra run.")
@click.option("--save", metavar="NAME", help="Store a schedule of JOB, or replace it.")
@click.option("--cron", metavar="LINE", help="With --save: when it ticks.")
@click.option("--every", type=DURATION, help="With --save: an interval, in place of --cron.")
@click.option("--tz", help="With --save: the cron line's zone, such as Europe/Madrid.")
@click.option("--missed", type=click.Choice(["skip", "latest", "all"]), help="With --save.")
@click.option("--context", multiple=True, metavar="NAME=VALUE", help="With --save: a variable.")
@click.option("--pause", metavar="NAME", help="Pause a stored schedule.")
@click.option("--resume", metavar="NAME", help="Resume a stored schedule.")
@click.option("--delete", metavar="NAME", help="Delete a stored schedule.")
@click.option("--prefix", default="", help="List only the names that start with this.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, help="Stored ones to list.")
@json_option
@pass_invocation
def schedules(
    invocation: Invocation, /, prefix: str, limit: int, as_json: bool, **given: Any
) -> None:
    """List schedules, run one now, or change a stored one.

    \b
        jobkeel schedules --save report:7 --cron "0 9 * * 1" --tz Europe/Madrid report user_id=7
    """
    names = {action: given.pop(action) for action in ("run", "save", "pause", "resume", "delete")}
    chosen = [(action, name) for action, name in names.items() if name is not None]
    if len(chosen) > 1:
        raise click.UsageError("Give one of --run, --save, --pause, --resume and --delete.")
    if names["save"] is None and any(value not in (None, ()) for value in given.values()):
        raise click.UsageError("A job, --cron, --every, --tz, --missed and --context need --save.")
    app = invocation.app
    if not chosen:
        _list(app, prefix, limit, as_json)
        return
    [(action, name)] = chosen
    if action == "run":
        _run(app, name, as_json)
    elif action == "delete":
        app.delete_schedule(_stored_named(app, name).name)
        if as_json:
            output.print_json({"deleted": name})
        else:
            say(f"Deleted the schedule {name!r}.")
    else:
        if action == "save":
            _save(app, name, **given)
        else:
            stored_schedules.set_paused(app, _stored_named(app, name), action == "pause")
        shown = _stored_named(app, name).to_dict()
        if as_json:
            output.print_json(shown)
        else:
            _draw([shown])


def _list(app: App, prefix: str, limit: int, as_json: bool) -> None:
    stored = app.stored_schedules(prefix, limit=limit + 1)
    found = [each.to_dict() for each in app.schedules if each.name.startswith(prefix)]
    found += [each.to_dict() for each in stored[:limit]]
    if as_json:
        output.print_json(found)
    elif found:
        _draw(found)
    elif prefix:
        say(f"No schedule's name starts with {prefix!r}.")
    else:
        say("No schedules. Declare one with app.schedule(...)")
    if len(stored) > limit:
        say("There are more stored schedules. Use --prefix, or a higher --limit.", err=True)


def _draw(found: list[dict[str, Any]]) -> None:
    rows = [
        (
            each["name"],
            each["timetable"],
            "paused" if each.get("paused") else output.local_time(each["next_run"]),
            relative(each["last_run"]) or "never",
        )
        for each in found
    ]
    output.draw(table(["Name~", "Timetable~", "Next run", ">Last run"], rows))


def _run(app: App, name: str, as_json: bool) -> None:
    if not app.schedules.matching(name) and (stored := stored_schedules.find(app, name)):
        enqueued = stored_schedules.run_now(app, stored).id
    else:
        enqueued = _schedule_named(app, name).run_now()
    if as_json:
        output.print_json({"id": enqueued})
    else:
        say(enqueued)


def _save(app: App, name: str, work: tuple[str, ...], **given: Any) -> None:
    if not work or (given["cron"] is None) == (given["every"] is None):
        raise click.UsageError("--save needs a job, and either --cron or --every.")
    job = job_named(app, work[0])
    call = Call(job, job.signature.from_json(read_arguments(job, work[1:], {})))
    when = given["every"] if given["cron"] is None else given["cron"]
    carrying(app, given["context"]).run(
        app.save_schedule, name, when, call, tz=given["tz"], missed=given["missed"] or "latest"
    )


def _stored_named(app: App, name: str) -> StoredSchedule:
    if found := stored_schedules.find(app, name):
        return found
    cure = ". That one is declared in the code" if app.schedules.matching(name) else ""
    raise ConfigurationError(f"There is no stored schedule {name!r}{cure}")


def _schedule_named(app: App, name: str) -> Schedule:
    found = app.schedules.matching(name)
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(repr(each.identity) for each in found)
        raise ConfigurationError(f"Several schedules are named {name!r}. Ask for {choices}")
    known = ", ".join(schedule.name for schedule in app.schedules) or "none"
    raise ConfigurationError(f"There is no schedule {name!r}. This App has {known}")
