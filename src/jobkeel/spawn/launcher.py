"""The producer's side: after a commit, start a worker unless one is running."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import json

from jobkeel import system
from jobkeel.app import settings
from jobkeel.app.application import App
from jobkeel.engine.connection import Connection
from jobkeel.engine.extension import Extension, WorkerServices
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.ids import digest
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.spawn import launch_spec
from jobkeel.spawn.launch_spec import Imports, LaunchSpec
from jobkeel.spawn.lock import SpawnLock

log = logging.getLogger("jobkeel")
CHILDREN = 4
LINGER = 600.0
GIVE_UP_AFTER = 60.0
_served_here: set[App] = set()  # the Apps whose worker this process is


def attach(app: App, connection: Connection) -> None:
    connection.extensions.append(Launcher(app))


def identity(app: App) -> str:
    """Tells apart the Apps and the stores that one project may have."""
    targets = (f"{name}={t}" for name, t in app.targets.items() if isinstance(t, str))
    return digest(app.prefix, *targets)[:12]


def lock_of(app: App) -> SpawnLock:
    try:
        if chosen := settings.environment("SPAWN_FOLDER"):
            folder = app.folder / Path(chosen).expanduser()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        else:
            folder = settings.private_folder(app.source, app.folder)
        if not os.access(folder, os.W_OK):
            raise ConfigurationError(f"This user cannot write to {folder}")
    except (ConfigurationError, OSError) as error:
        raise ConfigurationError(
            "spawn=True needs a folder for its lock and its log. Set JOBKEEL_SPAWN_FOLDER to one "
            f"that is writable. ({error})"
        ) from None
    return SpawnLock(folder / f"spawn-{identity(app)}")


def leaves_work(unit: UnitOfWork) -> bool:
    return unit.hints or any(
        job.finished is None and job.worker is None for job in unit.after.values()
    )


class Launcher(Extension):
    def __init__(self, app: App) -> None:
        self._app = app
        most = CHILDREN if app.spawn is True else app.spawn
        self._children = checks.whole_number(most, "spawn", 1, 1024)
        self._is_checked = False

    def serve(self, worker: WorkerServices) -> None:
        """A worker's own commits, such as retries and scheduled jobs, need no other worker."""
        _served_here.add(self._app)

    @cached_property
    def lock(self) -> SpawnLock:
        return lock_of(self._app)

    def before_commit(self, unit: UnitOfWork) -> None:
        """Refuse, before anything is stored, an enqueue for which no worker could be started."""
        if self._app in _served_here or not leaves_work(unit):
            return
        if script := launch_spec.script_being_imported:
            raise ConfigurationError(
                f"The worker imports the script {script!r}, which would enqueue its jobs again. "
                'Put that code under: if __name__ == "__main__":'
            )
        if not self._is_checked:
            with suppress(OSError):  # it may be temporary, so the job is stored anyway
                self._spec()
            launch_spec.interpreter()
            self._is_checked = True

    def after_commit(self, unit: UnitOfWork) -> None:
        if self._app not in _served_here and leaves_work(unit):
            self.ensure_worker()

    def ensure_worker(self) -> None:
        ensure_worker(self.lock, self._spec)

    def _spec(self) -> LaunchSpec:
        found = Imports(self._app)
        return LaunchSpec(
            target=found.target,
            modules=found.modules,
            script=found.script,
            path=found.path,
            lock=str(self.lock.stem),
            children=self._children,
            linger=LINGER,
            give_up_after=GIVE_UP_AFTER,
            environment=settings.handed_down(self._app.source, self._app.folder),
        )


def ensure_worker(lock: SpawnLock, spec: Callable[[], LaunchSpec]) -> None:
    try:
        lock.ensure_worker(lambda: _start(spec()))
    except OSError as error:
        log.warning("Cannot start a worker: %s. Jobs wait for the next one.", error)


def _start(spec: LaunchSpec) -> None:
    environment = os.environ | spec.environment | {launch_spec.VARIABLE: json.encode(spec).decode()}
    # A server's own settings may be all that leads to these two. The launch spec has the rest.
    roots = [Path(str(module.__file__)).parents[1] for module in (system, msgspec)]
    if added := [str(root) for root in roots if not root.is_relative_to(sys.prefix)]:
        paths = [environment.get("PYTHONPATH", "").split(os.pathsep), added]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, chain(*paths))))
    environment.pop(system.CHILD_MARK, None)  # or it would be stopped with the job that started it
    command = [launch_spec.interpreter(), "-P", "-m", "jobkeel.spawn.worker"]
    output = os.open(SpawnLock(Path(spec.lock)).log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        system.start_orphan(command, environment, output)
    finally:
        os.close(output)
