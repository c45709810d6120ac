"""The process behind `app.worker()`: the `work` command, which ends with the program that began it.

Each byte on its standard input counts as a stop signal, and so does the end of that input.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from datetime import timedelta

import click
from msgspec import json

from jobkeel import system
from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.app.loading import load_app
from jobkeel.cli.root import main as jobkeel
from jobkeel.cli.work import work
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.model.ids import digest
from jobkeel.spawn import launch_spec
from jobkeel.spawn.launch_spec import Imports, LaunchSpec

VARIABLE = "JOBKEEL_ATTACHED"  # holds a digest of the stores that the worker must find


def launch(app: App, flags: Mapping[str, object]) -> "subprocess.Popen[bytes] | None":
    """None if the App runs its jobs in the caller, and so needs no worker."""
    arguments = _checked_arguments(flags)
    if all(connection.inline for connection in app.connections()):
        return None
    if VARIABLE in os.environ:
        raise ConfigurationError(
            "The worker imports your code, which would start a worker again. Put app.worker() in "
            'a function, or under: if __name__ == "__main__":'
        )
    found = Imports(app, "app.worker()")
    spec = LaunchSpec(target=found.target, modules=found.modules, script=None, path=found.path)
    command = [launch_spec.interpreter(), "-P", "-m", __name__, *arguments]
    command, environment = system.without_launcher(command)
    environment |= settings.handed_down(app.source, app.folder)
    environment |= {launch_spec.VARIABLE: json.encode(spec).decode(), VARIABLE: _stores(app)}
    # Detached, so that Ctrl-C reaches only the program, which then leaves the block.
    return subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, env=environment, **system.DETACHED
    )


def _stores(app: App) -> str:
    return digest(app.prefix, *(each.store.description for each in app.connections()))


def _checked_arguments(flags: Mapping[str, object]) -> list[str]:
    known = {each.name for each in work.params} - {"reload"}
    if unknown := flags.keys() - known:
        raise ConfigurationError(
            f"app.worker() has no option {min(unknown)!r}. It takes "
            + ", ".join(sorted(map(str, known)))
        )
    arguments = list(_arguments(flags))
    try:
        work.make_context("work", arguments.copy())
    except click.UsageError as error:
        raise ConfigurationError(f"app.worker(): {error.format_message()}") from None
    return arguments


def _arguments(flags: Mapping[str, object]) -> Iterator[str]:
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    if isinstance(value, Mapping):
        return ",".join(f"{queue}={weight}" for queue, weight in value.items())
    return f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)


def _follow_parent() -> None:
    while os.read(0, 1):
        signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)


def main() -> None:
    system.restore_signals()
    # Until the worker handles this signal, it holds no job.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    threading.Thread(target=_follow_parent, name="jobkeel-parent", daemon=True).start()
    try:
        app = load_app(launch_spec.TARGET)
        if _stores(app) != os.environ[VARIABLE]:
            raise ConfigurationError(
                "The worker imported the App, and got another store or prefix than the program "
                "has. Set them in JOBKEEL_URL and JOBKEEL_PREFIX, which it inherits"
            )
    except JobkeelError as error:
        sys.exit(f"Error: {error}")
    app.target = launch_spec.inherited().target  # for a worker that spawn mode starts after it
    jobkeel(["-A", launch_spec.TARGET, "work", *sys.argv[1:]], prog_name="jobkeel")


if __name__ == "__main__":
    main()
