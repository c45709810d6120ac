"""A job is pickled as a function is: by where another process can import it."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobkeel.definitions.job import Job


def find_variable(job: "Job[..., Any]") -> tuple[str, str] | None:
    """A module that defines the job, and its variable that holds the job or else its App."""
    modules = [job.definition.namespace.get("__name__", ""), job.__module__]
    own = (job.__module__, job.__name__)
    if getattr(sys.modules.get(own[0]), own[1], None) is job:
        return own
    for wanted in (job, job.app) if job.app.registry.get(job.name) is job else (job,):
        for module in filter(sys.modules.__contains__, modules):
            for variable, value in list(vars(sys.modules[module]).items()):
                if value is wanted:
                    return module, variable
    return None


def reference_to(job: "Job[..., Any]") -> tuple[Any, ...]:
    if found := find_variable(job):
        return _load, (*found, job.name)
    from pickle import PicklingError

    raise PicklingError(
        f"{job.name} cannot be pickled, as another process could not import it. Define it at the "
        "top level of a module"
    )


def _load(module: str, variable: str, name: str) -> object:
    value = getattr(importlib.import_module(module), variable)
    return value.registry[name] if hasattr(value, "registry") else value
