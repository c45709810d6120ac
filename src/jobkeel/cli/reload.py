"""`work --reload`: the worker replaces its own process when a Python file changes."""

import logging
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import NoReturn

import click

from jobkeel import system
from jobkeel.app import settings
from jobkeel.cli.root import Invocation
from jobkeel.engine.extension import Extension, WorkerServices
from jobkeel.errors import ConfigurationError, needing_extra
from jobkeel.model.records import Ending
from jobkeel.wording import printable
from jobkeel.worker.logs import log
from jobkeel.worker.services.threads import Services

with needing_extra("--reload", "reload"):
    import watchfiles

LOOK_INTERVAL = 0.1


class Watcher(threading.Thread, Extension):
    """Waits for the first change to a Python file."""

    def __init__(self, folders: set[Path]) -> None:
        super().__init__(name="jobkeel-watch", daemon=True)
        self._folders = folders
        self.changed: list[str] = []
        self.failure: Exception | None = None
        self.watching = threading.Event()
        self.closing = threading.Event()

    def run(self) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        try:
            for changes in watchfiles.watch(
                *self._folders,
                watch_filter=watchfiles.PythonFilter(),
                stop_event=self.closing,
                rust_timeout=int(LOOK_INTERVAL * 1000),
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                self.watching.set()
                if changes:
                    self._note(sorted(path for _, path in changes))
                    return
        except (OSError, RuntimeError) as error:
            self.failure = error
        finally:
            self.watching.set()

    def _note(self, paths: list[str]) -> None:
        for path in paths:
            # Python would reuse old byte code after an edit in the same second, of the same size.
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()
        self.changed = paths

    def serve(self, services: WorkerServices) -> None:
        assert isinstance(services, Services)  # a reload also stops the worker's jobs
        services.start("reload", lambda: self._restart_if_changed(services))

    def _restart_if_changed(self, services: Services) -> None:
        worker = services.worker
        if services.closing.wait(LOOK_INTERVAL) or not self.changed or worker.stop_reason:
            return
        worker.request_stop("restart")
        worker.log.send(log.info, "%s changed. Reloading.", printable(self.changed[0]))
        if not services.closing.wait(worker.options.grace):
            worker.stop_jobs(dict.fromkeys(worker.running_jobs(), Ending.INTERRUPTED))


def run_reloading() -> None:
    """Run the present `work` command, and run it anew after each change."""
    context = click.get_current_context()
    invocation = context.find_object(Invocation)
    assert invocation is not None
    if sys.orig_argv[1:2] == sys.argv[:1] and sys.argv[0].endswith(".py"):
        sys.orig_argv[1:1] = ["-c", f"from {__name__} import run_script; run_script()"]
    with _watching(_places(invocation.target)) as watcher:
        try:
            app = invocation.app
        except ConfigurationError as error:
            _restart_after_change(watcher, str(error))
        app.extensions.append(watcher)
        context.invoke(context.command, **{**context.params, "reload": False})


def run_script() -> None:
    """Run a script such as manage.py, which imports the user's code before any command starts."""
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    with _watching([sys.argv[0]]) as watcher:
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except Exception as error:
            _restart_after_change(watcher, "".join(traceback.format_exception(error, limit=-1)))


@contextmanager
def _watching(places: list[str]) -> Iterator[Watcher]:
    """Watch the project around the working directory, and these places if they lie elsewhere."""
    root, paths = settings.project_root(None), [Path(place).resolve() for place in places]
    folders = {path if path.is_dir() else path.parent for path in paths if path.exists()}
    watcher = Watcher({root, *(folder for folder in folders if not folder.is_relative_to(root))})
    watcher.start()
    try:
        watcher.watching.wait()  # from before the import, so that no change falls in between
        if watcher.failure is not None:
            raise ConfigurationError(
                f"Cannot watch for changes: {watcher.failure}. Set WATCHFILES_FORCE_POLLING=true"
            )
        yield watcher
    finally:
        watcher.closing.set()
        watcher.join()


def _restart_after_change(watcher: Watcher, error: str) -> NoReturn:
    click.echo("\n".join([*map(printable, error.splitlines()), "Waiting for a change."]), err=True)
    try:
        while watcher.is_alive():
            time.sleep(LOOK_INTERVAL)
    except KeyboardInterrupt:
        sys.exit(1)
    system.replace_process([sys.executable, *sys.orig_argv[1:]])


def _places(target: str) -> list[str]:
    """Where the App's code lies, found without importing it."""
    where = target.rpartition(":")[0] if ":" in target[2:] else target
    if where.endswith(".py"):
        return [where]
    if where.startswith("jobkeel."):  # a framework's App: the project is where its script is
        return sys.argv[:1] if sys.argv[0].endswith("manage.py") else []
    with suppress(ImportError, ValueError):
        if spec := find_spec(where.partition(".")[0]):
            return [*(spec.submodule_search_locations or filter(None, [spec.origin]))]
    return []
