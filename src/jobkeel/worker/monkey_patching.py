"""A worker cannot use a process that gevent or eventlet has patched."""

import sys

from jobkeel.errors import ConfigurationError

# Each library's module that patches, and its attribute that lists what it has patched.
_PATCHERS = {"gevent.monkey": "saved", "eventlet.patcher": "already_patched"}


def patcher() -> str | None:
    """The library that has patched this process, if one has."""
    for module, record in _PATCHERS.items():
        if getattr(sys.modules.get(module), record, None):
            return module.partition(".")[0]
    return None


def refuse_monkey_patching() -> None:
    """A worker needs real threads: one that blocks must not stop the lease from being renewed."""
    if library := patcher():
        raise ConfigurationError(
            f"{library} has patched this process, and a worker needs real threads. Patch in the "
            "web server's entry point, not in a module that the App imports. For jobs that "
            "mostly wait, use --threads."
        )
