"""The `config` command: files that have a process manager run this App's worker."""

import getpass
import math
import os
import re
import sys
from pathlib import Path

import click

from jobkeel import system
from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.service_files import WRITERS, Service
from jobkeel.cli.work import work
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.stores.url_errors import redact
from jobkeel.wording import command
from jobkeel.worker.shared.child import KILL_AFTER
from jobkeel.worker.supervisor.stopping import LAST_WRITES

EXIT_TIME = 5.0  # seconds for a worker to give up its lease and flush its log
_ALSO_NEEDED = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
_NOT_FOR_WORKERS = re.compile(r"JOBKEEL_(APP|MADE_IN|(\w+_)?TOKEN)")
_SECRET_NAME = re.compile(r"KEY|SECRET|PASSWORD")
_SECRET_VALUE = re.compile(r"://[^/@]*:.*@|[?&][^=&]*(pass|secret|token|key|sig)[^=&]*=", re.I)


def stop_time(grace: float) -> int:
    """How long a worker may need after a signal. A manager must not kill it sooner."""
    return math.ceil(grace + KILL_AFTER + LAST_WRITES + EXIT_TIME)


def _environment() -> tuple[dict[str, str], list[str]]:
    """The variables that the App was loaded with: the printable ones, and the secrets' names."""
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if value and (re.fullmatch(r"JOBKEEL_\w+", name) or name in _ALSO_NEEDED)
        if not _NOT_FOR_WORKERS.fullmatch(name)
    }
    secrets = [
        name
        for name, value in variables.items()
        if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value) or redact(value) != value
    ]
    # The App may have been found through a manage.py or a pyproject.toml in another folder.
    script = Path(sys.argv[0]).resolve()
    root = script.parent if script.name == "manage.py" else settings.project_root(None)
    if root != Path.cwd() and str(root) in sys.path:
        paths = filter(None, [str(root), variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    return {name: value for name, value in variables.items() if name not in secrets}, secrets


def _has_schedules(app: App) -> bool:
    """The file is often written before the store is set up, so that is no error."""
    try:
        return bool(app.schedules or app.stored_schedules(limit=1))
    except JobkeelError as error:
        click.echo(
            f"Cannot look for stored schedules ({type(error).__name__}). If there are any, take "
            "--stop-when-empty out of the line, or they will fire up to a minute late.",
            err=True,
        )
        return False


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("manager", type=click.Choice(list(WRITERS)))
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[FLAGS OF WORK]...")
@click.option("--name", default="jobkeel-worker", show_default=True, help="The service's name.")
@click.option("--user", help="The account that runs the worker. [default: this one]")
@click.option(
    "--env-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Lines of NAME='value' for the worker. [default: jobkeel.env, if there are secrets]",
)
@pass_invocation
def config(
    invocation: Invocation,
    manager: str,
    flags: tuple[str, ...],
    name: str,
    user: str | None,
    env_file: Path | None,
) -> None:
    """Print a file that has a process manager run the worker.

    Flags of `work` go into it, such as: jobkeel config systemd --queue mail --grace 60
    """
    chosen = work.make_context("work", list(flags), click.get_current_context().parent).params
    if chosen["reload"]:
        raise click.UsageError(
            f"--reload is for development. To load new code: {command('restart')}"
        )
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise click.UsageError(f"--name takes letters, digits, '.', '_' and '-', got {name!r}")
    app = invocation.app
    environment, secrets = _environment()
    folder = system.named_working_directory()
    if folder != Path.cwd():
        environment["PWD"] = str(folder)  # so that a restart follows the symlink anew
    env_file = env_file or (Path("jobkeel.env") if secrets else None)
    service = Service(
        name=name,
        user=user or getpass.getuser(),
        folder=folder,
        command=[sys.executable, "-m", "jobkeel", "-A", invocation.target, "work", *flags],
        environment=environment,
        secrets=secrets,
        env_file=env_file and folder / env_file,
        stop_time=stop_time(chosen["grace"]),
        # Schedules are on time only while a worker is up, but spawn mode means no daemon.
        stays_up=manager == "cron" and not app.spawn and _has_schedules(app),
    )
    for word in (service.user, str(service.folder), *service.launch):
        if not word.isprintable():
            raise ConfigurationError(f"No such file can hold the control character in {word!r}.")
    click.echo(WRITERS[manager](service), nl=False)
    if secrets:
        click.echo(
            f"Secrets are left out. Set {', '.join(secrets)} in {service.env_file}, as "
            "NAME='value', and keep that file private (chmod 600) and out of git.",
            err=True,
        )
