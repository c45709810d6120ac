"""`work --reload`: the worker replaces its own process when a Python file changes."""

import logging
import sys
import threading
from contextlib import suppress
from importlib.util import cache_from_source, find_spec
from pathlib import Path

import click

from jobkeel import system
from jobkeel.app import settings
from jobkeel.cli.root import Invocation
from jobkeel.errors import ConfigurationError
from jobkeel.model.records import Ending
from jobkeel.stores.urls import needing_extra
from jobkeel.telemetry.logs import log, printable
from jobkeel.worker.link import Link

with needing_extra("--reload", "reload"):
    import watchfiles

LOOK_INTERVAL = 0.1


class Watcher(threading.Thread):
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
            # Byte code counts as fresh if its source has the same size and the same second.
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()
        self.changed = paths

    def restart_on_change(self, link: Link) -> None:
        link.start("reload", lambda: self._restart_if_changed(link))

    def _restart_if_changed(self, link: Link) -> None:
        desk = link.desk
        if link.closing.wait(LOOK_INTERVAL) or not self.changed or desk.stop_reason:
            return
        desk.request_stop("restart")
        desk.log.send(log.info, "%s changed. Reloading.", printable(self.changed[0]))
        if not link.closing.wait(desk.options.grace):
            with desk.lock:
                for child in desk.children():
                    for job in child.running():
                        child.stop(job, Ending.INTERRUPTED)


def run_reloading() -> None:
    """Run the present `work` command, and run it anew after each change."""
    context = click.get_current_context()
    invocation = context.find_object(Invocation)
    assert invocation is not None
    watcher = Watcher(_folders(invocation.target))
    watcher.start()
    try:
        watcher.watching.wait()  # from before the import, so that no change falls in between
        if watcher.failure is not None:
            raise ConfigurationError(
                f"Cannot watch for changes: {watcher.failure}. Set WATCHFILES_FORCE_POLLING=true"
            )
        try:
            app = invocation.app
        except ConfigurationError as error:
            click.echo(f"Error: {printable(str(error))}\nWaiting for a change.", err=True)
            watcher.join()
            system.replace_process([sys.executable, *sys.orig_argv[1:]])
        app.worker_services.append(watcher.restart_on_change)
        context.invoke(context.command, **{**context.params, "reload": False})
    finally:
        watcher.closing.set()
        watcher.join()


def _folders(target: str) -> set[Path]:
    """The project around the working directory, and the App's package if it lies elsewhere."""
    where = target.rpartition(":")[0] if ":" in target[2:] else target
    places = [where] if where.endswith(".py") else []
    with suppress(ImportError, ValueError):
        if not places and (spec := find_spec(where.partition(".")[0])):
            places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))]
    paths = [Path(place).resolve() for place in places]
    folders = {path if path.is_dir() else path.parent for path in paths if path.exists()}
    root = settings.project_root(None)
    return {root, *(folder for folder in folders if not folder.is_relative_to(root))}
