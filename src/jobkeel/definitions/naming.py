"""The names of modules and jobs, which must be the same however a program was started."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def default_name(function: Callable[..., Any]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if main.__spec__ is not None:
            module = main.__spec__.name
        elif source := getattr(main, "__file__", None):
            module = module_name(Path(source).resolve())
    elif module.startswith(("uwsgi_file_", "_mod_wsgi_")):  # these servers make up a name
        module = module_name(Path(inspect.getfile(inspect.unwrap(function))).resolve())
    return f"{module}.{function.__name__}"


def module_name(source: Path) -> str:
    """The name under which a file would be imported."""
    parts = [] if source.stem == "__init__" else [source.stem]
    for folder in source.parents[:-1]:  # the root has no name, so it cannot be a package
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)
