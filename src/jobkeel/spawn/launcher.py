"""The producer's side: after a commit, see that a worker is there."""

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
from jobkeel.spawn import recipe
from jobkeel.spawn.post import Post
from jobkeel.spawn.recipe import Imports, Recipe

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


def post_of(app: App) -> Post:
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
    return Post(folder / f"spawn-{identity(app)}")


def leaves_work(unit: UnitOfWork) -> bool:
    return unit.hints or any(
        job.finished is None and job.worker is None for job in unit.after.values()
    )


class Launcher(Extension):
    def __init__(self, app: App) -> None:
        self._app = app
        most = CHILDREN if app.spawn is True else app.spawn
        self._children = checks.whole_number(most, "spawn", 1, 1024)
        self._is_sound = False

    def serve(self, worker: WorkerServices) -> None:
        """A worker's own commits, such as retries and ticks, call for no other worker."""
        _served_here.add(self._app)

    @cached_property
    def post(self) -> Post:
        return post_of(self._app)

    def before_commit(self, unit: UnitOfWork) -> None:
        """Refuse, before anything is stored, an enqueue for which no worker could be started."""
        if self._app in _served_here or not leaves_work(unit):
            return
        if script := recipe.script_being_imported:
            raise ConfigurationError(
                f"The worker imports the script {script!r}, which would enqueue its jobs again. "
                'Put that code under: if __name__ == "__main__":'
            )
        if not self._is_sound:
            with suppress(OSError):  # which may pass, and must not cost the job
                self._recipe()
            recipe.interpreter()
            self._is_sound = True

    def after_commit(self, unit: UnitOfWork) -> None:
        if self._app not in _served_here and leaves_work(unit):
            self.summon()

    def summon(self) -> None:
        summon(self.post, self._recipe)

    def _recipe(self) -> Recipe:
        found = Imports(self._app)
        return Recipe(
            target=found.target,
            modules=found.modules,
            script=found.script,
            path=found.path,
            post=str(self.post.stem),
            children=self._children,
            linger=LINGER,
            give_up_after=GIVE_UP_AFTER,
            environment=settings.handed_down(self._app.source, self._app.folder),
        )


def summon(post: Post, plan: Callable[[], Recipe]) -> None:
    try:
        post.summon(lambda: _start(plan()))
    except OSError as error:
        log.warning("Cannot start a worker: %s. Jobs wait for the next one.", error)


def _start(plan: Recipe) -> None:
    environment = os.environ | plan.environment | {recipe.VARIABLE: json.encode(plan).decode()}
    # A server's own settings may be all that leads to these two. The recipe has the rest.
    roots = [Path(str(module.__file__)).parents[1] for module in (system, msgspec)]
    if added := [str(root) for root in roots if not root.is_relative_to(sys.prefix)]:
        paths = [environment.get("PYTHONPATH", "").split(os.pathsep), added]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, chain(*paths))))
    environment.pop(system.CHILD_MARK, None)  # or it would be stopped with the job that started it
    command = [recipe.interpreter(), "-P", "-m", "jobkeel.spawn.worker"]
    output = os.open(Post(Path(plan.post)).log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        system.start_orphan(command, environment, output)
    finally:
        os.close(output)
