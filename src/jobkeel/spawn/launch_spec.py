"""How a new process gets the App that this one has: the interpreter, the path and the modules."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from msgspec import Struct, field, json

from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.app.loading import import_root, load_app
from jobkeel.definitions.naming import module_name
from jobkeel.errors import ConfigurationError

VARIABLE = "JOBKEEL_SPAWNED"
TARGET = f"{__name__}:app"
script_being_imported: str | None = None


class LaunchSpec(Struct, kw_only=True):
    target: str
    modules: list[str]  # those that define jobs, which the App's own module may not import
    script: str | None  # the one of these that is the producer's __main__
    path: list[str]
    # The rest is for spawn mode. A producer may outlive an upgrade, so the name "post" stays.
    lock: str = field(default="", name="post")
    children: int = 0
    linger: float = 0.0
    give_up_after: float = 0.0
    environment: dict[str, str] = {}


def inherited() -> LaunchSpec:
    return json.decode(os.environ[VARIABLE], type=LaunchSpec)


def __getattr__(name: str) -> App:
    """`TARGET`, by which a spawned worker and its children load the App."""
    global script_being_imported
    if name != "app":
        raise AttributeError(name)
    spec = inherited()
    sys.path[:] = spec.path
    script_being_imported = spec.script
    try:
        app = load_app(spec.target)
        for module in spec.modules:
            importlib.import_module(module)
    finally:
        script_being_imported = None
    return app


def interpreter() -> str:
    """Under uWSGI or mod_wsgi, `sys.executable` is the server, or another installation's."""
    own, prefix = Path(sys.executable or ""), Path(sys.prefix)
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    installed = [prefix / name for name in (f"bin/{version}", "bin/python3", "Scripts/python.exe")]
    if own.name.lower().startswith(("python", "pypy")):
        installed.insert(0 if own.is_relative_to(prefix) else len(installed), own)
    for candidate in installed:
        if candidate.is_file():
            return str(candidate)
    raise ConfigurationError(
        f"spawn=True found no Python in {prefix}. Have the web server use a virtual environment."
    )


class Imports:
    """Where an App and its jobs can be imported from."""

    def __init__(self, app: App, feature: str = "spawn=True") -> None:
        self._feature = feature
        self.path = [str(Path(entry).absolute()) for entry in (*sys.path, "")]
        self.script: str | None = None
        registry = app.registry
        names = (job.function.__module__ for job in registry if job.name not in registry.built_in)
        homes = [sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules]
        named = app.target or settings.environment("APP")
        self.target: str = named or self._find(app, homes)
        # If the user has named the App, a worker imports only that.
        self.modules = [] if named else list(filter(None, map(self._import_name, homes)))
        self.path = list(dict.fromkeys(self.path))

    def _find(self, app: App, homes: list[ModuleType]) -> str:
        loaded = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
        sources = [m for m in loaded if app.source and _file(m).name == app.source.name]
        for module in (*sources, *homes, *loaded):
            attributes = [name for name, value in list(vars(module).items()) if value is app]
            if attributes and (name := self._import_name(module)):
                return f"{name}:{attributes[0]}"
        raise ConfigurationError(
            f"{self._feature} starts a worker that must import the App, but it is at the top level "
            "of no .py file. Put it in one, or set JOBKEEL_APP=module:app"
        )

    def _import_name(self, module: ModuleType) -> str | None:
        """A script, or a file that a server loaded, has a name that cannot be imported."""
        file = _file(module)
        name = module.__spec__.name if module.__spec__ else module.__name__
        parts = (file.parent if file.stem == "__init__" else file.with_suffix("")).parts
        depth = name.count(".") + 1
        if ".".join(parts[-depth:]) == name and name != "__main__":
            root = Path(*parts[:-depth])
        elif file.suffix == ".py" and module_name(file.resolve()) != "__main__":
            name, root = module_name(file.resolve()), import_root(file.resolve())
        else:
            return None
        self.path.append(str(root.absolute()))
        if module.__name__ == "__main__":
            self.script = name
        return name


def _file(module: ModuleType) -> Path:
    return Path(vars(module).get("__file__") or "none")
