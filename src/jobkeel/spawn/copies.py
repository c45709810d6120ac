"""A bound on the copies of one `work` command that run on this host."""

import logging
from pathlib import Path

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.model.ids import digest
from jobkeel.spawn.launcher import identity
from jobkeel.spawn.lock import locked
from jobkeel.worker.options import WorkerOptions

log = logging.getLogger("jobkeel")


def take_copy_lock(app: App, options: WorkerOptions, most: int) -> bool:
    """Take one of `most` locks, until this process ends."""
    scope = (",".join(sorted(names)) for names in (options.queues, options.connections))
    name = digest(identity(app), str(app.source), str(Path.cwd()), *scope)
    try:
        folder = system.own_temporary_folder()
        return any(locked(folder / f"{name}-{number}.lock") is not None for number in range(most))
    except OSError as error:
        log.warning("Cannot count the copies of this worker, so it runs anyway: %s", error)
        return True
