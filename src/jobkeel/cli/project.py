"""Commands that set a project up."""

import keyword
import re
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import click

from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.cli.output import say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import Parsed
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.stores.urls import kind_of
from jobkeel.wording import counted

FIRST_MODULE = '''\
"""Background jobs. Run them with: jobkeel work"""

from jobkeel import App

app = App()  # a SQLite file in .jobkeel/, unless JOBKEEL_URL names another store


@app.job(tries=3, timeout=60)
def greet(name: str) -> str:
    return f"Hello, {name}!"
'''
NEW_JOB = '''\
@{app}.job{options}
{kind} {name}() -> None:
    """Add parameters with annotations, then call {name}.enqueue(...)."""
'''
MAIN_BLOCK = re.compile(r"^if __name__ == ", re.MULTILINE)


def _python_name(text: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", text).lower()
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{text!r} cannot be a name in Python. Use one such as send_invoice")
    return checks.name(name, "A name")


PYTHON_NAME = Parsed("name", _python_name)


def _read(file: Path) -> str:
    try:
        return file.read_bytes().decode() if file.exists() else ""
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(f"Cannot read {file}: {error}") from None


def _write(file: Path, text: str) -> None:
    try:
        file.write_bytes(text.encode())
    except OSError as error:
        raise ConfigurationError(f"Cannot write {file}: {error.strerror}") from None


def _joined(old: str, new: str, blank_lines: int) -> str:
    """`new` after `old`, with the line ends that `old` has."""
    end = "\r\n" if "\r\n" in old else "\n"
    return (old.rstrip() + end * (blank_lines + 1) if old.strip() else "") + new.replace("\n", end)


@click.command()
@click.option("--module", type=PYTHON_NAME, default="jobs", help="Its name. [default: jobs]")
def init(module: str) -> None:
    """Add an App and a first job to this folder."""
    source, project = Path(f"{module}.py"), Path("pyproject.toml")
    old = _read(project)
    new = _joined(old, f'[tool.jobkeel]\napp = "{module}:app"\n', 1)
    try:
        if "jobkeel" in tomllib.loads(old.lstrip("\ufeff")).get("tool", {}):
            raise ConfigurationError(f"{project} has [tool.jobkeel] already. Nothing was changed.")
        tomllib.loads(new.lstrip("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"Cannot add to {project}: {error}") from None
    if source.exists() or Path(module).exists() or find_spec(module):
        raise ConfigurationError(
            f"The name {module!r} is taken by a file or a module. Choose another with --module."
        )
    url = settings.environment("URL")
    needs_tables = url is not None and kind_of(url) not in ("sqlite", "sync")
    _write(source, FIRST_MODULE)
    _write(project, new)
    say(f"Wrote {source}, and named its App in {project}. Now try:")
    click.echo()
    steps = ["enqueue greet name=World", "work --stop-when-empty", "jobs"]
    for step in ["migrate"] * needs_tables + steps:
        say(f"  jobkeel {step}")


@click.command("new-job")
@click.argument("name", type=PYTHON_NAME)
@click.option("--queue", type=Parsed("name", checks.queue_name), help="The job's queue.")
@click.option("--async", "is_async", is_flag=True, help="Write an async function.")
@pass_invocation
def new_job(invocation: Invocation, name: str, queue: str | None, is_async: bool) -> None:
    """Add an empty job to the App's module."""
    source, names = _defining_module(invocation.app)
    if name in names:
        raise ConfigurationError(f"{source} has something named {name!r} already.")
    text = NEW_JOB.format(
        app=next(key for key, value in names.items() if value is invocation.app),
        options="" if queue is None else f"(queue={queue!r})",
        kind="async def" if is_async else "def",
        name=name,
    )
    old = _read(source)
    cut = match.start() if (match := MAIN_BLOCK.search(old)) else len(old)
    _write(source, _joined(old[:cut], text + "\n\n" * (cut < len(old)), 2) + old[cut:])
    say(f"Added {name} to {source}. Try it with: jobkeel enqueue {name}")


def _defining_module(app: App) -> tuple[Path, dict[str, object]]:
    """The project's file that makes the App, and the names at its top level."""
    source = app.source
    if source and Path(__file__).parents[1] not in source.parents:
        for module in list(sys.modules.values()):
            names = getattr(module, "__dict__", {})
            is_source = names.get("__file__") and Path(names["__file__"]).resolve() == source
            has_app = is_source and any(value is app for value in names.values())
            if has_app and "site-packages" not in source.parts:
                return source, names
    raise ConfigurationError(
        "The App is not made at the top of one of this project's modules, so there is no file to "
        "add to. Write the function where you like, with @app.job above it."
    )


@click.command()
@pass_invocation
def migrate(invocation: Invocation) -> None:
    """Create or upgrade the store's tables.

    If JOBKEEL_URL is set, it needs no app.
    """
    steps = _app_or_url(invocation).migrate()
    say(f"Applied {counted(steps, 'migration')}." if steps else "The store is up to date.")


def _app_or_url(invocation: Invocation) -> App:
    try:
        _ = invocation.target
    except ConfigurationError:
        if settings.environment("URL"):
            return App()
        raise
    return invocation.app
