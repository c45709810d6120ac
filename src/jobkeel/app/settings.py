"""An App's settings: the argument, else the environment, else the default."""

import math
import os
import re
from pathlib import Path

from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.model.codec import DEFAULT_MAX_SIZE

DEFAULT_LEASE = 15.0
SHORTEST_LEASE = 0.5
MADE_IN = "MADE_IN"
PROJECT_MARKS = ("pyproject.toml", "manage.py", "setup.py", "requirements.txt", ".git")


def environment(name: str) -> str | None:
    return os.environ.get(f"JOBKEEL_{name}") or None


def _number(name: str, default: float) -> float:
    text = environment(name)
    try:
        value = default if text is None else float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ConfigurationError(f"JOBKEEL_{name} must be a number, got {text!r}")
    return value


def flag(name: str) -> bool:
    text = (environment(name) or "0").lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ConfigurationError(f"JOBKEEL_{name} must be true or false, got {text!r}")
    return text in ("1", "true", "yes", "on")


def spawn() -> bool | int:
    """Off, on, or the most children."""
    text = environment("SPAWN") or ""
    return int(text) if text.isdecimal() and int(text) > 1 else flag("SPAWN")


def prefix(given: str | None) -> str:
    value = given if given is not None else environment("PREFIX") or "jobkeel"
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", value):
        raise ConfigurationError(
            "prefix must be up to 40 lowercase letters, digits and underscores, starting with "
            f"a letter, got {value!r}"
        )
    return value


def lease(given: Duration | None) -> float:
    value = checks.seconds(_number("LEASE", DEFAULT_LEASE) if given is None else given, "lease")
    if value < SHORTEST_LEASE:
        raise ConfigurationError(f"lease must be at least {SHORTEST_LEASE} s, got {value:g}")
    return value


def max_size(given: int | None) -> int:
    value = int(_number("MAX_SIZE", DEFAULT_MAX_SIZE)) if given is None else given
    return checks.whole_number(value, "max_size", 1, 2**28)


def base_folder(source: Path | None) -> Path:
    """Where the relative paths of an App that `source` makes now start.

    That is the working folder, unless the process that started this one had the same App.
    """
    parent, _, rest = (environment(MADE_IN) or "").partition("\n")
    file, _, folder = rest.partition("\n")
    if source is not None and file == str(source) and parent != str(os.getpid()):
        return Path(folder)
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted, which is no harm to an App with absolute paths
        return Path()


def handed_down(source: Path | None, folder: Path) -> dict[str, str]:
    """The environment by which a new process makes the App with the same `base_folder`."""
    return {f"JOBKEEL_{MADE_IN}": f"{os.getpid()}\n{source}\n{folder}"}


def project_root(source: Path | None, base: Path | None = None) -> Path:
    """The folder of the project that `source`, the module that made the App, belongs to."""
    start = (base or Path.cwd()) if source is None else source.parent
    if {"site-packages", "dist-packages"} & set(start.parts):
        raise ConfigurationError(
            f"The App is made in an installed package ({start}), where an upgrade would delete "
            "its data. Set JOBKEEL_URL, such as sqlite:////var/lib/myapp/jobs.db"
        )
    folders = (folder for folder in (start, *start.parents) if folder != Path.home())
    marked = (f for f in folders if any((f / mark).exists() for mark in PROJECT_MARKS))
    return next(marked, start)


def private_folder(source: Path | None, base: Path | None = None) -> Path:
    """The project's `.jobkeel` folder, made on first use."""
    folder = project_root(source, base) / ".jobkeel"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigurationError(
            f"Cannot make {folder}: {error.strerror}. Set JOBKEEL_URL to a place that is writable."
        ) from None
    return folder
