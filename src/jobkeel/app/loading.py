"""Finding and importing an App by name."""

import importlib
import os
import sys
import tomllib
import traceback
from functools import reduce
from pathlib import Path

from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.definitions.naming import module_name
from jobkeel.errors import ConfigurationError, JobkeelError


def configured_target(given: str | None) -> str:
    """The App's `module:name`, from the flag, the environment or the nearest pyproject.toml."""
    if target := given or settings.environment("APP"):
        return target
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (file := folder / "pyproject.toml").is_file():
            try:
                tools = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {})
            except (tomllib.TOMLDecodeError, UnicodeError) as error:
                raise ConfigurationError(f"{file} is not valid TOML: {error}") from None
            if target := tools.get("jobkeel", {}).get("app"):
                sys.path.insert(0, str(folder))
                return str(target)
            break
    raise ConfigurationError(
        'No app was named. Pass -A module:app, set JOBKEEL_APP, or put app = "module:app" under '
        "[tool.jobkeel] in pyproject.toml. To start a project, run: jobkeel init"
    )


def import_root(source: Path) -> Path:
    """The folder that must be on the path for `source` to import under its module name."""
    depth = module_name(source).count(".") + (source.stem == "__init__")
    return source.parents[depth]


def load_app(target: str) -> App:
    """Import `module:name`, `module` or `path/to/file.py:name`."""
    where, _, attribute = target.rpartition(":")
    if not where or {"/", "\\"} & set(attribute):  # there is no colon, or it follows a drive
        where, attribute = target, ""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    if where.endswith(".py"):
        source = Path(where).resolve()
        sys.path.insert(0, str(import_root(source)))
        where = module_name(source)
    try:
        module = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(f"Cannot import {where!r}: {_explain(error, where)}") from error
    try:
        app = reduce(getattr, (attribute or "app").split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if isinstance(value, App)]
        cure = f"Use -A {where}:{names[0]}" if names else "It has no App at its top level"
        raise ConfigurationError(f"{where!r} has no {attribute or 'app'!r}. {cure}") from None
    except Exception as error:  # a module may make its App only when asked
        raise ConfigurationError(f"Cannot load {target}: {_explain(error, where)}") from error
    if not isinstance(app, App):
        raise ConfigurationError(f"{target} is a {type(app).__name__}, not a jobkeel App")
    os.environ.update(settings.handed_down(app.source, app.folder))
    try:
        app.prepare()
    except Exception as error:
        raise ConfigurationError(f"Cannot set up {target}: {_explain(error, where)}") from error
    return app


def _explain(error: BaseException, module: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"there is no such module in {Path.cwd()} or on the Python path"
    what = str(error) if isinstance(error, JobkeelError) else f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<")) and "importlib" not in frame.filename
    ]
    return f"{what} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else what
