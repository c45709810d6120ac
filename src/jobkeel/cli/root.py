"""The `jobkeel` command: finding the App, loading commands on demand, and showing errors."""

import importlib
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from jobkeel.app.application import App
from jobkeel.app.loading import configured_target, load_app
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.wording import printable

# Each module's commands. A module is imported only when one of them is needed.
COMMANDS = {
    "work": "work",
    "run": "run",
    "enqueue": "enqueue",
    "jobs": "jobs show failed",
    "actions": "retry cancel forget flush clear prune erase",
    "signals": "signal",
    "queues": "status workers pause resume restart",
    "limits": "limits",
    "batches": "batches",
    "schedules": "schedules",
    "project": "init new-job migrate",
    "csv": "csv",
    "serve": "serve demo",
    "checks": "monitor health doctor",
    "backup": "backup restore",
    "config": "config",
}
SECTIONS = {
    "Start": "init new-job migrate demo csv",
    "Run": "work run serve restart pause resume limits",
    "Jobs": "enqueue jobs show signal cancel batches schedules",
    "Failures and clean-up": "failed retry forget flush clear prune erase",
    "Watch": "status workers monitor health doctor",
    "Deploy": "config backup restore",
}
_MODULES = {command: module for module, names in COMMANDS.items() for command in names.split()}
_USE_MANAGE = "In a Django project, run instead: python manage.py jobkeel COMMAND"


class Invocation:
    """What a command gets from `pass_invocation`. The App is imported when it is first used."""

    def __init__(self, given: str | None) -> None:
        self._given = given

    @cached_property
    def target(self) -> str:
        try:
            return configured_target(self._given)
        except ConfigurationError as error:
            if _is_django_project():
                raise ConfigurationError(f"{error}\n{_USE_MANAGE}") from None
            raise

    @cached_property
    def app(self) -> App:
        target = self.target
        try:
            return load_app(target)
        except ConfigurationError as error:
            is_advised = target.startswith("jobkeel.django") or "manage.py" in str(error)
            if _is_django_project() and not is_advised:
                raise ConfigurationError(f"{error}\n{_USE_MANAGE}") from error
            raise


def _is_django_project() -> bool:
    return Path("manage.py").is_file()


pass_invocation = click.make_pass_decorator(Invocation)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"jobkeel.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Suggest near names. click cannot, because these commands load on demand."""
        name = args[0]
        near = [] if name in _MODULES else get_close_matches(name, _MODULES, n=2)
        if near and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}. Did you mean {' or '.join(map(repr, near))}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in SECTIONS.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(formatter.width - width - 4))
                for name in names.split()
                if (command := self.get_command(ctx, name))
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name not in ("-A", "--app"):
                raise
            ctx.fail(
                f"{error.option_name} goes before the command: "
                f"jobkeel -A module:app {ctx.invoked_subcommand}"
            )
        except JobkeelError as error:
            lines = map(printable, str(error).splitlines())
            raise click.ClickException("\n".join(lines)) from None


@click.group("jobkeel", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-A", "--app", "target", metavar="MODULE:APP", help="Where the App is.")
@click.version_option(package_name="jobkeel")
@click.pass_context
def main(context: click.Context, target: str | None) -> None:
    """Durable, typed background jobs."""
    context.obj = Invocation(target)
