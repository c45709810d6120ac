"""The `config` command: files that have a process manager run this App's worker."""

import getpass
import json
import math
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import click

from jobkeel import system, wording
from jobkeel.app import settings
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.work import work
from jobkeel.errors import ConfigurationError
from jobkeel.stores.urls import redact
from jobkeel.worker.process import KILL_AFTER
from jobkeel.worker.supervisor import LAST_WRITES

LEAVING = 5.0  # to give up the lease and empty the log
_ALSO_NEEDED = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
_NOT_FOR_WORKERS = re.compile(r"JOBKEEL_(APP|(\w+_)?TOKEN)")
_SECRET_NAME = re.compile(r"KEY|SECRET|PASSWORD")
_SECRET_VALUE = re.compile(r"://[^/@]*:.*@|[?&][^=&]*(pass|secret|token|key|sig)[^=&]*=", re.I)


def stop_time(grace: float) -> int:
    """How long a worker may need after a signal. A manager must not kill it sooner."""
    return math.ceil(grace + KILL_AFTER + LAST_WRITES + LEAVING)


@dataclass(frozen=True)
class Service:
    name: str
    user: str
    folder: Path
    command: list[str]
    environment: dict[str, str]
    secrets: list[str]  # names of variables whose values must not be printed
    env_file: Path | None
    stop_time: int
    has_schedules: bool

    @property
    def guards(self) -> list[str]:
        """Without its URL a worker would quietly serve another store, so it must not start."""
        return [f': "${{{name}:?set it in $0}}"' for name in self.secrets]

    @property
    def launch(self) -> list[str]:
        """The command and its environment. Each stage execs the next, so signals get through."""
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in self.environment.items())]
        if self.env_file is not None:
            steps = ["set -a", '{ [ ! -e "$0" ] || . "$0"; }', *self.guards, 'exec "$@"']
            words += ["/bin/sh", "-c", " && ".join(steps), str(self.env_file)]
        return [*words, *self.command]


def _supervisor(service: Service) -> str:
    if re.search(r"\s[;#]", str(service.folder)):
        raise ConfigurationError(
            f"Supervisor would read the end of {str(service.folder)!r} as a comment. "
            "Run this from a folder with no space before a ';' or a '#'."
        )
    # Break up what it would take for a comment or a placeholder. That is always within single
    # quotes here, where two more quotes change nothing.
    command = re.sub(r"(?<=\s)(?=[;#])|(?<=%)(?=\()", "''", shlex.join(service.launch))
    return f"""\
; Save as /etc/supervisor/conf.d/{service.name}.conf, then run: supervisorctl update
[program:{service.name}]
command={command}
directory={service.folder}
user={service.user}
autostart=true
autorestart=true
; Keep trying while the store is down.
startretries=1000000
; Only the worker gets the signal. It gives its jobs --grace, then stores what became of them.
stopsignal=TERM
stopasgroup=false
killasgroup=true
stopwaitsecs={service.stop_time}
redirect_stderr=true
""".replace("%", "%%")


def _systemd_word(word: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _systemd_command(program: str, *arguments: str) -> str:
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    return " ".join(map(_systemd_word, words))


def _systemd(service: Service) -> str:
    lines = [f"Environment={_systemd_word(f'{k}={v}')}" for k, v in service.environment.items()]
    lines += [f"EnvironmentFile={service.env_file}"] if service.env_file else []
    if service.guards:
        guard = _systemd_command(
            "/bin/sh", "-c", " && ".join(service.guards), str(service.env_file)
        )
        lines.append(f"ExecStartPre={guard}")
    preparation = "".join(f"{line}\n" for line in lines)
    return f"""\
# Save as /etc/systemd/system/{service.name}.service, then run:
# systemctl daemon-reload && systemctl enable --now {service.name}
[Unit]
Description=jobkeel worker ({service.name})
Wants=network-online.target
After=network-online.target
# Keep trying while the store is down.
StartLimitIntervalSec=0

[Service]
User={service.user}
WorkingDirectory={service.folder}
{preparation}ExecStart={_systemd_command(*service.command)}
Restart=always
RestartSec=2
# Only the worker gets the signal. It gives its jobs --grace, then stores what became of them.
KillMode=mixed
TimeoutStopSec={service.stop_time}
# A job that runs out of memory must not take the worker with it.
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
""".replace("%", "%%")


def _pm2(service: Service) -> str:
    script, *arguments = service.launch
    process = {
        "name": service.name,
        "cwd": str(service.folder),
        "script": script,
        "args": arguments,
        "interpreter": "none",
        "autorestart": True,
        "exp_backoff_restart_delay": 1000,
        "max_restarts": 1_000_000,
        "treekill": False,
        "kill_timeout": service.stop_time * 1000,
    }
    return f"""\
// Save as {service.name}.config.js, then run: pm2 start {service.name}.config.js
module.exports = {json.dumps({"apps": [process]}, indent=2)};
"""


def _cron(service: Service) -> str:
    # Schedules tick only while a worker is up.
    until = [] if service.has_schedules else ["--stop-when-empty"]
    command = [*service.launch, *until, "--max-copies", "1", "--quiet"]
    line = f"cd {shlex.quote(str(service.folder))} && {shlex.join(command)}"
    if "\\" in line:
        raise ConfigurationError("cron cannot pass on a backslash. Take it out of paths and flags.")
    line = line.replace("%", "\\%")
    return f"""\
# Add with: crontab -e
# Each minute this starts a worker, unless the last one is still at work.
* * * * * {line}
"""


WRITERS = {"supervisor": _supervisor, "systemd": _systemd, "pm2": _pm2, "cron": _cron}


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
            f"--reload is for development. To load new code: {wording.command('restart')}"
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
        has_schedules=bool(app.schedules),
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
